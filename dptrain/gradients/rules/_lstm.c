/* All of an LSTM's work at one time that is no matrix product, in one pass. lstm.py calls it.

   Gates are [rows][4][width], in the order input, forget, candidate, output, and states are [rows][width].
   Each row reads and writes its own entries alone. */
#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <stdint.h>

#define VECTORISED __attribute__((target_clones("avx512f", "avx2", "default")))
enum { GATE_ARRAYS = 2, ARRAYS = 6 }; /* each function takes two arrays of gates, and then four of states */

/* e^x - 1 = 2^n (e^r - 1) + 2^n - 1, for x = n ln 2 + r, with Taylor's series for e^r - 1. NaN gives NaN. */
static inline __attribute__((always_inline)) float exp_minus_one(float x) {
    const float rounder = 0x1.8p23f; /* adding it rounds to a whole number, which then lies in the low bits */
    x = x > 80 ? 80 : x < -80 ? -80 : x;
    union { float value; uint32_t bits; } power = {x * 1.44269504f + rounder};
    float n = power.value - rounder, r = x - n * 0.693359375f + n * 2.12194440e-4f; /* ln 2 in two parts */
    power.bits = (power.bits + 127) << 23;
    float series = 1 + r * (1.f / 2 + r * (1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720 + r * (1.f / 5040))))));
    return power.value * r * series + (power.value - 1);
}

static inline __attribute__((always_inline)) float logistic(float x) { return 1 / (2 + exp_minus_one(-x)); }

static inline __attribute__((always_inline)) float squash(float x) { /* tanh */
    float grown = exp_minus_one(2 * x);
    return grown / (grown + 2);
}

/* `gates` + `product` become the activated gates, in place. They give the next cell, its tanh and the hidden state. */
VECTORISED static void forward_row(float *const *arrays, int64_t width) {
    float *gates = arrays[0], *product = arrays[1], *cell = arrays[2];
    float *next_cell = arrays[3], *squashed = arrays[4], *hidden = arrays[5];
#pragma omp simd
    for (int64_t i = 0; i < width; i++) {
        int64_t f = i + width, g = f + width, o = g + width;
        float input = gates[i] = logistic(gates[i] + product[i]), forget = gates[f] = logistic(gates[f] + product[f]);
        float candidate = gates[g] = squash(gates[g] + product[g]), output = gates[o] = logistic(gates[o] + product[o]);
        next_cell[i] = forget * cell[i] + input * candidate;
        hidden[i] = output * (squashed[i] = squash(next_cell[i]));
    }
}

/* The gradients of the gates before their activations. `of_cell` becomes that of the cell before, in place. */
VECTORISED static void backward_row(float *const *arrays, int64_t width) {
    float *gates = arrays[0], *of_gates = arrays[1], *cell = arrays[2];
    float *squashed = arrays[3], *of_hidden = arrays[4], *of_cell = arrays[5];
#pragma omp simd
    for (int64_t i = 0; i < width; i++) {
        int64_t f = i + width, g = f + width, o = g + width;
        float input = gates[i], forget = gates[f], candidate = gates[g], output = gates[o];
        float of_next_cell = of_cell[i] + of_hidden[i] * output * (1 - squashed[i] * squashed[i]);
        of_gates[i] = of_next_cell * candidate * input * (1 - input);
        of_gates[f] = of_next_cell * cell[i] * forget * (1 - forget);
        of_gates[g] = of_next_cell * input * (1 - candidate * candidate);
        of_gates[o] = of_hidden[i] * squashed[i] * output * (1 - output);
        of_cell[i] = of_next_cell * forget;
    }
}

static PyObject *each_row(void (*function)(float *const *, int64_t), PyObject *arguments) {
    Py_buffer b[ARRAYS]; /* float32 */
    int width;
    if (!PyArg_ParseTuple(arguments, "w*w*w*w*w*w*i", b, b + 1, b + 2, b + 3, b + 4, b + 5, &width)) return NULL;
    int64_t rows = width > 0 ? b[GATE_ARRAYS].len / 4 / width : 0, sizes[ARRAYS], valid = 1;
    for (int a = 0; a < ARRAYS; a++) {
        sizes[a] = (a < GATE_ARRAYS ? 4 : 1) * (int64_t)width;
        valid &= b[a].len == 4 * rows * sizes[a];
    }
    for (int64_t row = 0; valid && row < rows; row++) {
        float *arrays[ARRAYS];
        for (int a = 0; a < ARRAYS; a++) arrays[a] = (float *)b[a].buf + row * sizes[a];
        function(arrays, width);
    }
    for (int a = 0; a < ARRAYS; a++) PyBuffer_Release(b + a);
    return valid ? Py_NewRef(Py_None) : PyErr_Format(PyExc_ValueError, "the sizes do not fit");
}

static PyObject *forward(PyObject *module, PyObject *arguments) { return each_row(forward_row, arguments); }
static PyObject *backward(PyObject *module, PyObject *arguments) { return each_row(backward_row, arguments); }

static PyMethodDef methods[] = {
    {"forward", forward, METH_VARARGS, "forward(gates, product, cell, next_cell, squashed, hidden, width)"},
    {"backward", backward, METH_VARARGS, "backward(gates, of_gates, cell, squashed, of_hidden, of_cell, width)"},
    {NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_lstm", .m_methods = methods};

PyMODINIT_FUNC PyInit__lstm(void) { return PyModule_Create(&definition); }
