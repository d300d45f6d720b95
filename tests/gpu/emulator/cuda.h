// CUDA's built-in names, for a kernel's source compiled as C++. They call the machine in machine.cpp.

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __cvta_global_to_generic(address) (address)
#define UNWATCHED __attribute__((no_sanitize("thread")))

struct Index { unsigned x, y, z; };
struct Indices { Index thread, block, block_size, grid_size; };

extern "C" {
extern Indices emulated_indices;
char* emulated_shared(unsigned size);
int emulated_barrier(int vote);
void emulated_warp_barrier();
unsigned long long emulated_shuffle(unsigned mask, unsigned long long value, int other_lane);
void emulated_atomic(void* address, unsigned size);
unsigned long long emulated_clock();

#define UNARY(name) double name(double); float name##f(float);
#define BINARY(name) double name(double, double); float name##f(float, float);
UNARY(fabs) UNARY(sqrt) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(sin) UNARY(cos) UNARY(tanh)
UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p) UNARY(erf) UNARY(erfc) UNARY(lgamma)
UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh) UNARY(cosh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
BINARY(pow) BINARY(fmod) BINARY(atan2) BINARY(hypot) BINARY(copysign) BINARY(nextafter)
double fma(double, double, double);
float fmaf(float, float, float);
}

#define threadIdx emulated_indices.thread
#define blockIdx emulated_indices.block
#define blockDim emulated_indices.block_size
#define gridDim emulated_indices.grid_size
#define __syncthreads() emulated_barrier(0)
#define __syncthreads_or(vote) emulated_barrier(vote)
#define __syncwarp() emulated_warp_barrier()
#define __threadfence()

template <class To, class From> UNWATCHED static To as(From x) {
    To y{};
    __builtin_memcpy(&y, &x, sizeof x < sizeof y ? sizeof x : sizeof y);
    return y;
}
#define __uint_as_float(x) as<float, unsigned>(x)
#define __float_as_uint(x) as<unsigned, float>(x)
#define __longlong_as_double(x) as<double, long long>(x)

template <class T> UNWATCHED static T __shfl_xor_sync(unsigned mask, T x, int flipped) {
    return as<T>(emulated_shuffle(mask, as<unsigned long long>(x), threadIdx.x % 32 ^ flipped));
}

// Threads take turns and are never interrupted, so any update is atomic.
#define ATOMIC(T, name, result, ...)                 \
    UNWATCHED static inline T name(T* p, __VA_ARGS__) { \
        emulated_atomic(p, sizeof(T));               \
        T old = *p;                                  \
        *p = result;                                 \
        return old;                                  \
    }
ATOMIC(float, atomicAdd, old + x, float x)
ATOMIC(double, atomicAdd, old + x, double x)
ATOMIC(unsigned, atomicAdd, old + x, unsigned x)
ATOMIC(unsigned long long, atomicAdd, old + x, unsigned long long x)
ATOMIC(unsigned, atomicInc, old >= top ? 0 : old + 1, unsigned top)
ATOMIC(unsigned, atomicCAS, old == expected ? x : old, unsigned expected, unsigned x)

// Calls a kernel as the driver does, on a pointer to each parameter.
template <unsigned... i> struct Numbers {};

template <class... Parameters, unsigned... i>
UNWATCHED static void call(void (*kernel)(Parameters...), void** given, Numbers<i...>) {
    kernel(*(Parameters*)given[i]...);
}

template <class... Parameters> UNWATCHED static void call(void (*kernel)(Parameters...), void** given) {
    call(kernel, given, Numbers<__integer_pack((unsigned)sizeof...(Parameters))...>());
}

template <class... Parameters> static const unsigned* sizes(void (*)(Parameters...)) {
    static const unsigned found[] = {sizeof(Parameters)..., 0};
    return found;
}

#define EXPORT(kernel)                                                            \
    extern "C" UNWATCHED void run_##kernel(void** given) { call(kernel, given); } \
    extern "C" const unsigned* sizes_##kernel() { return sizes(kernel); }
