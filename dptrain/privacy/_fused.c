/* Secure noise in one pass: AES-256 in counter mode, the inverse CDF in float64, and the addition.

   It computes what Keystream.words, signed_uniform, gaussian and laplace in randomness.py compute. It keeps
   no state: the caller says which words of the stream to use. Only fused.py calls it. */

#if !defined(__x86_64__) || !defined(__linux__) || !defined(__GNUC__) || defined(__clang__)
#error "The fused noise needs x86-64 Linux and GCC, whose OpenMP torch uses. dptrain works without it."
#endif

#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <cpuid.h>
#include <immintrin.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#include "_fused_coefficients.h"

#define CHUNK 512 /* words made at once, so that they stay in the first-level cache */
#define WAYS 4    /* vectors computed side by side, so that the multipliers never wait for a result */
#define INLINE static inline __attribute__((always_inline))
#define TARGET(features) __attribute__((target(features)))

/* The instructions that may be used. AES-NI, AVX2 and FMA are always needed. */
enum { BASE = 1, VAES = 2, AVX512 = 4 };
static int supported;

/* The cipher (FIPS 197). A block is two words, and its counter is its number in the stream, big-endian. */

TARGET("aes") static void expand_key(const char *key, __m128i keys[15]) {
    memcpy(keys, key, 32);
    for (int i = 2; i < 15; i++) {
        /* An even key takes RotWord, SubWord and a round constant, and an odd one takes SubWord alone. */
        __m128i assist = _mm_aeskeygenassist_si128(keys[i - 1], 0), earlier = keys[i - 2];
        __m128i word = i % 2 ? _mm_shuffle_epi32(assist, 0xaa) : _mm_shuffle_epi32(assist, 0xff);
        if (i % 2 == 0) word ^= _mm_set1_epi32(1 << (i / 2 - 1));
        earlier ^= _mm_slli_si128(earlier, 4);
        keys[i] = earlier ^ _mm_slli_si128(earlier, 8) ^ word;
    }
}

TARGET("aes,avx2") static void encrypt_aesni(const __m128i keys[15], uint64_t block, uint64_t *words) {
    for (int i = 0; i < CHUNK; i += 16, block += 8) {
        __m128i x[8];
        for (int j = 0; j < 8; j++) x[j] = _mm_set_epi64x(__builtin_bswap64(block + j), 0) ^ keys[0];
        for (int round = 1; round < 14; round++)
            for (int j = 0; j < 8; j++) x[j] = _mm_aesenc_si128(x[j], keys[round]);
        for (int j = 0; j < 8; j++)
            _mm_storeu_si128((__m128i *)(words + i) + j, _mm_aesenclast_si128(x[j], keys[14]));
    }
}

/* The same, with two blocks to an instruction. */
TARGET("vaes,avx2") static void encrypt_vaes(const __m128i keys[15], uint64_t block, uint64_t *words) {
    const __m256i reversed =
        _mm256_broadcastsi128_si256(_mm_set_epi64x(0x0001020304050607, 0x08090a0b0c0d0e0f));
    __m256i counters = _mm256_set_epi64x(0, block + 1, 0, block), wide[15];
    for (int round = 0; round < 15; round++) wide[round] = _mm256_broadcastsi128_si256(keys[round]);
    for (int i = 0; i < CHUNK; i += 32) {
        __m256i x[8];
        for (int j = 0; j < 8; j++, counters += _mm256_set_epi64x(0, 2, 0, 2))
            x[j] = _mm256_shuffle_epi8(counters, reversed) ^ wide[0];
        for (int round = 1; round < 14; round++)
            for (int j = 0; j < 8; j++) x[j] = _mm256_aesenc_epi128(x[j], wide[round]);
        for (int j = 0; j < 8; j++)
            _mm256_storeu_si256((__m256i *)(words + i) + j, _mm256_aesenclast_epi128(x[j], wide[14]));
    }
}

/* The inverse CDF. The noise is u times a function of r, which goes to 0 as u goes to 1 or -1. */

/* ((signed word >> 10) | 1) / 2^53, exactly. AVX2 cannot convert an int64, so the 52 bits after the sign
   become the fraction of a number in [1, 2), and the sign bit is worth -1, as in two's complement. */
INLINE double signed_uniform(uint64_t word) {
    union { uint64_t bits; double value; } fraction = {word >> 11 | 0x3ff0000000000000};
    union { uint64_t bits; double value; } sign = {-(word >> 63) & 0x3ff0000000000000};
    return fraction.value - (1 - 0x1p-53) - sign.value;
}

/* This is r. It is rounded at most once, so it keeps its relative precision to the end of the tail. */
INLINE double distance_from_end(double u, int laplace) { return laplace ? 1 - fabs(u) : fma(-u, u, 1); }

/* y[j] is multiplied by the table's ratio of polynomials at x[j], by Horner's rule. */
INLINE void times_ratio(double *y, const double *x, int count, const double table[][2], int degree) {
    double p[WAYS], q[WAYS];
    for (int j = 0; j < count; j++) p[j] = table[0][0], q[j] = table[0][1];
#pragma GCC unroll 16
    for (int k = 1; k <= degree; k++)
        for (int j = 0; j < count; j++) {
            p[j] = fma(p[j], x[j], table[k][0]);
            q[j] = fma(q[j], x[j], table[k][1]);
        }
    for (int j = 0; j < count; j++) y[j] *= p[j] / q[j];
}

INLINE double tail(double u, int laplace) {
    double exponential = -log(distance_from_end(u, laplace));
    if (laplace) return copysign(exponential, u);
    double x = sqrt(exponential);
    times_ratio(&u, &x, 1, GAUSSIAN_TAIL, TAIL_DEGREE);
    return u;
}

/* A chunk of words becomes noise of unit scale. */
TARGET("avx2,fma")
INLINE void inverse_cdf(const uint64_t *restrict words, double *restrict noise, int laplace) {
    _Alignas(64) double distances[CHUNK];
    for (int i = 0; i < CHUNK / WAYS; i++) { /* The compiler vectorises this loop. */
        double u[WAYS], r[WAYS];
        for (int j = 0; j < WAYS; j++) {
            u[j] = signed_uniform(words[i + j * (CHUNK / WAYS)]);
            r[j] = distances[i + j * (CHUNK / WAYS)] = distance_from_end(u[j], laplace);
        }
        times_ratio(u, r, WAYS, laplace ? LAPLACE : GAUSSIAN, CENTRE_DEGREE);
        for (int j = 0; j < WAYS; j++) noise[i + j * (CHUNK / WAYS)] = u[j];
    }
    /* The few values in the tail, where r - TAIL has its sign bit set, are computed again one at a time. */
    for (int i = 0; i < CHUNK; i += 64) {
        uint64_t in_tail = 0;
        for (int j = 0; j < 64; j += 4)
            in_tail |= (uint64_t)_mm256_movemask_pd(_mm256_load_pd(distances + i + j) - TAIL) << j;
        for (; in_tail; in_tail &= in_tail - 1) {
            int k = i + __builtin_ctzll(in_tail);
            noise[k] = tail(signed_uniform(words[k]), laplace);
        }
    }
}

/* The same source for two widths of vector. Every rounding is written out, so both give the same bits. */
TARGET("avx2,fma") static void noise_avx2(const uint64_t *words, double *noise, int laplace) {
    laplace ? inverse_cdf(words, noise, 1) : inverse_cdf(words, noise, 0);
}

TARGET("avx512f,avx2,fma") static void noise_avx512(const uint64_t *words, double *noise, int laplace) {
    laplace ? inverse_cdf(words, noise, 1) : inverse_cdf(words, noise, 0);
}

TARGET("avx2,fma") static void add_scaled(float *total, const double *noise, int64_t count, float scale) {
    for (int64_t i = 0; i < count; i++) total[i] = fmaf((float)noise[i], scale, total[i]);
}

/* total[i] gets the noise of word start + i, whichever thread makes it. Chunks are aligned to the stream, so
   the first and the last can hold words outside the range. Those are dropped. */
static void add_noise(float *total, int64_t count, float scale, const char *key, int64_t start, int laplace,
                      int threads, int features) {
    __m128i keys[15];
    expand_key(key, keys);
    int64_t stop = start + count;
#pragma omp parallel for schedule(dynamic, 16) num_threads(threads) if (count > 16 * CHUNK)
    for (int64_t first = start - start % CHUNK; first < stop; first += CHUNK) {
        _Alignas(64) uint64_t words[CHUNK];
        _Alignas(64) double noise[CHUNK];
        (features & VAES ? encrypt_vaes : encrypt_aesni)(keys, first / 2, words);
        (features & AVX512 ? noise_avx512 : noise_avx2)(words, noise, laplace);
        int64_t from = Py_MAX(first, start), to = Py_MIN(first + CHUNK, stop);
        add_scaled(total + (from - start), noise + (from - first), to - from, scale);
    }
}

/* The Python interface. */

static PyObject *refuse(const char *message) {
    PyErr_SetString(PyExc_ValueError, message);
    return NULL;
}

static int usable(int features) { return (features & BASE) && !(features & ~supported); }

static PyObject *add(PyObject *module, PyObject *arguments) {
    PyObject *array;
    Py_buffer total;
    float scale;
    const char *key;
    Py_ssize_t key_size;
    long long start;
    int laplace, threads, features;
    if (!PyArg_ParseTuple(arguments, "Ofy#Lpii", &array, &scale, &key, &key_size, &start, &laplace, &threads,
                          &features))
        return NULL;
    if (!usable(features)) return refuse("this processor lacks the instructions asked for");
    if (key_size != 32) return refuse("the key must have 32 bytes");
    if (start < 0 || start > 1LL << 62) return refuse("the start must be from 0 to 2^62");
    if (threads < 1) return refuse("there must be at least one thread");
    if (PyObject_GetBuffer(array, &total, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE | PyBUF_FORMAT)) return NULL;
    int is_float32 = strcmp(total.format, "f") == 0 && (uintptr_t)total.buf % sizeof(float) == 0;
    if (is_float32) {
        Py_BEGIN_ALLOW_THREADS
        add_noise(total.buf, total.len / sizeof(float), scale, key, start, laplace, threads, features);
        Py_END_ALLOW_THREADS
    }
    PyBuffer_Release(&total);
    return is_float32 ? Py_NewRef(Py_None) : refuse("the total must hold aligned float32 values");
}

static PyObject *transform(PyObject *module, PyObject *arguments) {
    const char *given;
    Py_ssize_t size;
    int laplace, features;
    uint64_t words[CHUNK] = {0};
    double noise[CHUNK];
    if (!PyArg_ParseTuple(arguments, "y#pi", &given, &size, &laplace, &features)) return NULL;
    if (!usable(features)) return refuse("this processor lacks the instructions asked for");
    if (size % 8 || size > 8 * CHUNK) return refuse("the words must be whole, and at most a chunk of them");
    memcpy(words, given, size);
    (features & AVX512 ? noise_avx512 : noise_avx2)(words, noise, laplace);
    return PyBytes_FromStringAndSize((char *)noise, size);
}

static PyMethodDef methods[] = {
    {"add", add, METH_VARARGS,
     "add(total, scale, key, start, laplace, threads, features): add the noise of words from `start` on."},
    {"transform", transform, METH_VARARGS,
     "transform(words, laplace, features): the float64 noise of up to 512 chosen words, as bytes."},
    {NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_fused", .m_methods = methods};

PyMODINIT_FUNC PyInit__fused(void) {
    unsigned a, b, c, d; /* Older versions of GCC have no name for VAES, so CPUID is read. */
    if (__builtin_cpu_supports("aes") && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        supported = BASE | (__get_cpuid_count(7, 0, &a, &b, &c, &d) && c & bit_VAES ? VAES : 0) |
                    (__builtin_cpu_supports("avx512f") ? AVX512 : 0);
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddIntConstant(module, "FEATURES", supported)) Py_CLEAR(module);
    return module;
}
