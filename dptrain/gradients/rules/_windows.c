/* Each unit's gradient of a convolution's kernel, without unfolding the input. windows.py calls it.

       out[u][k][c] = sum over p of inputs[u][positions[p] + taps[k] + c / group_out * group_in] * gradient[u][p][c]

   Every offset is checked to lie within one unit's inputs, so out[u] depends on unit u alone. */
#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030B0000
#include <Python.h>
#include <stdint.h>
#include <string.h>

enum { POSITIONS = 128 }; /* taken at once, so that what they read stays in the cache */

typedef struct {
    const int64_t *positions, *taps;
    int64_t position_count, tap_count, channels, group_in, group_out;
} Geometry;

/* Defines a function that sums over the positions [from, to), for VECTORS vectors of LANES channels. It takes
   TAPS taps at once, so that their sums stay in registers. */
#define DEFINE_TILE(name, instructions, LANES, VECTORS, TAPS)                                                \
    __attribute__((target(instructions))) static void name(                                                  \
        const Geometry *g, float *out, const float *inputs, const float *gradient, int64_t from, int64_t to) { \
        typedef float Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));                 \
        for (int64_t first = 0; first < g->tap_count; first += TAPS) {                                       \
            Vector sums[TAPS][VECTORS], *places[TAPS];                                                       \
            const float *starts[TAPS];                                                                       \
            for (int t = 0; t < TAPS; t++) { /* past the last tap, that one is computed again */             \
                int64_t k = Py_MIN(first + t, g->tap_count - 1);                                             \
                starts[t] = inputs + g->taps[k], places[t] = (Vector *)(out + k * g->channels);              \
                for (int v = 0; v < VECTORS; v++) sums[t][v] = from ? places[t][v] : (Vector){0};            \
            }                                                                                                \
            for (int64_t p = from; p < to; p++) {                                                            \
                const Vector *row = (const Vector *)(gradient + p * g->channels);                            \
                for (int t = 0; t < TAPS; t++)                                                               \
                    for (int v = 0; v < VECTORS; v++) sums[t][v] += starts[t][g->positions[p]] * row[v];     \
            }                                                                                                \
            for (int t = 0; t < TAPS; t++)                                                                   \
                for (int v = 0; v < VECTORS; v++) places[t][v] = sums[t][v];                                 \
        }                                                                                                    \
    }
DEFINE_TILE(tile_8, "avx2,fma", 8, 1, 8)
DEFINE_TILE(tile_16, "avx2,fma", 8, 2, 6)
DEFINE_TILE(wide_tile_16, "avx512f", 16, 1, 8)
DEFINE_TILE(wide_tile_32, "avx512f", 16, 2, 6)

/* One unit, where each group has a multiple of 8 output channels. */
static void grouped(const Geometry *g, float *out, const float *inputs, const float *gradient) {
    int widest = __builtin_cpu_supports("avx512f") ? 32 : 16;
    for (int64_t from = 0; from < g->position_count; from += POSITIONS)
        for (int64_t c = 0, width; c < g->channels; c += width) {
            int64_t left = g->group_out - c % g->group_out;
            width = left >= widest ? widest : left >= 16 ? 16 : 8;
            (width == 32 ? wide_tile_32 : width == 8 ? tile_8 : widest == 32 ? wide_tile_16 : tile_16)(
                g, out + c, inputs + c / g->group_out * g->group_in, gradient + c, from,
                Py_MIN(from + POSITIONS, g->position_count));
        }
}

/* One unit, where each channel is a group. */
__attribute__((target("avx2,fma"))) static void depthwise(
    const Geometry *g, float *restrict out, const float *restrict inputs, const float *restrict gradient) {
    int64_t channels = g->channels;
    memset(out, 0, sizeof(float) * g->tap_count * channels);
    for (int64_t p = 0; p < g->position_count; p++)
        for (int64_t k = 0; k < g->tap_count; k++) {
            const float *window = inputs + g->positions[p] + g->taps[k];
            for (int64_t c = 0; c < channels; c++) out[k * channels + c] += window[c] * gradient[p * channels + c];
        }
}

/* The largest of the offsets, or `limit` if one is not in [0, limit). */
static int64_t largest(const int64_t *offsets, int64_t count, int64_t limit) {
    int64_t found = 0;
    for (int64_t i = 0; i < count; i++) found = offsets[i] < 0 ? limit : Py_MIN(Py_MAX(found, offsets[i]), limit);
    return found;
}

static int is_valid(const Geometry *g, int64_t units, int64_t unit_size, int64_t outs, int64_t gradients) {
    if (g->position_count < 1 || g->tap_count < 1 || g->channels < 1 || g->group_in < 1 || g->group_out < 1) return 0;
    if (g->channels % g->group_out || (g->group_out % 8 && g->group_in * g->group_out != 1)) return 0;
    int64_t last = largest(g->positions, g->position_count, unit_size) + largest(g->taps, g->tap_count, unit_size);
    return last + (g->channels / g->group_out - 1) * g->group_in < unit_size &&
           outs == units * g->tap_count * g->channels && gradients == units * g->position_count * g->channels;
}

static PyObject *products(PyObject *module, PyObject *arguments) {
    Py_buffer out, inputs, gradient, positions, taps; /* float32, float32, float32, int64, int64 */
    int units, channels, group_in, group_out, threads;
    if (!PyArg_ParseTuple(arguments, "w*y*y*y*y*iiiii", &out, &inputs, &gradient, &positions, &taps, &units,
                          &channels, &group_in, &group_out, &threads))
        return NULL;
    Geometry g = {positions.buf, taps.buf, positions.len / 8, taps.len / 8, channels, group_in, group_out};
    int64_t size = units > 0 ? inputs.len / 4 / units : 0;
    int valid = threads > 0 && size * units * 4 == inputs.len && is_valid(&g, units, size, out.len / 4, gradient.len / 4);
    if (valid) {
        Py_BEGIN_ALLOW_THREADS
#pragma omp parallel for schedule(guided) num_threads(threads)
        for (int64_t u = 0; u < units; u++)
            (group_out == 1 ? depthwise : grouped)(&g, (float *)out.buf + u * g.tap_count * channels,
                                                   (float *)inputs.buf + u * size,
                                                   (float *)gradient.buf + u * g.position_count * channels);
        Py_END_ALLOW_THREADS
    }
    Py_buffer *buffers[] = {&out, &inputs, &gradient, &positions, &taps};
    for (int i = 0; i < 5; i++) PyBuffer_Release(buffers[i]);
    return valid ? Py_NewRef(Py_None) : PyErr_Format(PyExc_ValueError, "the sizes or the offsets do not fit");
}

static PyMethodDef methods[] = {
    {"products", products, METH_VARARGS,
     "products(out, inputs, gradient, positions, taps, units, channels, group_in, group_out, threads)"},
    {NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_windows", .m_methods = methods};

PyMODINIT_FUNC PyInit__windows(void) {
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return PyErr_Format(PyExc_ImportError, "this processor lacks AVX2");
    return PyModule_Create(&definition);
}
