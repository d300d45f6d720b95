// What every generated kernel starts with. It includes nothing, so NVRTC needs no toolkit beside it.
// A block always has 256 threads.

#define INLINE static __device__ __forceinline__

typedef unsigned long long word;

// A program's first words on the device.
struct State {
    word failed;  // once it is set, no input is written
    word alarm;   // the address of the same flag in pinned memory, where the host reads it
};

// Addresses come from memory and not as parameters, so a captured graph serves wherever its arrays lie.
// The compiler is told that they are in global memory, which has faster loads than a pointer to anywhere.
template <class T> INLINE T* pointer(word address) { return (T*)__cvta_global_to_generic(address); }

INLINE void fail(State* state) {
    *(volatile word*)&state->failed = 1;
    *(volatile word*)state->alarm = 1;
}

// Adds the time to a total that wraps around. The difference of two totals is a duration over all runs.
INLINE void stamp(word* total, unsigned block) {
    if (blockIdx.x == block && threadIdx.x == 0) {
        word now;
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
        atomicAdd(total, now);
    }
}

// True in the one block of `count` that finishes last, which may then read what the others wrote, as
// volatile. The counter is back at 0 afterwards.
INLINE bool last_to_arrive(unsigned* counter, unsigned count) {
    __threadfence();
    __syncthreads();
    bool last = __syncthreads_or(threadIdx.x == 0 && atomicInc(counter, count - 1) == count - 1);
    __threadfence();
    return last;
}

INLINE void add_to(float* p, float x) { atomicAdd(p, x); }
INLINE void add_to(double* p, double x) { atomicAdd(p, x); }
INLINE void add_to(int* p, int x) { atomicAdd((unsigned*)p, (unsigned)x); }
INLINE void add_to(long long* p, long long x) { atomicAdd((word*)p, (word)x); }

// One or two bytes have no atomics of their own, so the four bytes around them are swapped.
template <class T> INLINE void add_to(T* p, T x) {
    unsigned* around = (unsigned*)((word)p & ~3ull);
    unsigned shift = 8 * (unsigned)((word)p & 3), mask = (sizeof(T) == 1 ? 0xffu : 0xffffu) << shift;
    for (unsigned seen = 0, expected = 1; seen != expected;) {
        expected = seen;
        T sum = (T)((T)((seen & mask) >> shift) + x);
        seen = atomicCAS(around, expected, (seen & ~mask) | (((unsigned)sum << shift) & mask));
    }
}

// 16-bit floats are held as their bits. No step here meets a subnormal float32 that matters, since CuPy
// has those flushed to zero.
INLINE float from_bfloat16(unsigned short x) { return __uint_as_float((unsigned)x << 16); }

INLINE unsigned short to_bfloat16(float x) {
    unsigned bits = __float_as_uint(x);
    return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

INLINE float from_float16(unsigned short x) {
    unsigned size = x & 0x7fff, moved = (size << 13) + ((size >= 0x7c00 ? 224u : 112u) << 23);
    unsigned small = __float_as_uint((float)size * 5.9604644775390625e-08f);
    return __uint_as_float((size < 0x400 ? small : moved) | (x & 0x8000u) << 16);
}

INLINE unsigned short to_float16(float x) {
    unsigned bits = __float_as_uint(x), size = bits & 0x7fffffff;
    unsigned small = __float_as_uint(fabsf(x) + 0.5f) - 0x3f000000;  // the addition rounds for us
    unsigned normal = (size - (112u << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    unsigned nearest = size < 113u << 23 ? small : size >= 143u << 23 ? 0x7c00 : normal;
    return (x != x ? 0x7e00 : nearest) | (bits >> 16 & 0x8000);
}

// ---- matrix products. A block is 16 by 16 threads, each with TM by TN totals, and takes DEPTH terms at a time.

template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack { T at[N]; };

// One operand's way from global to shared memory. It waits in registers while the terms before it are
// multiplied. A line is a row of the left operand or a column of the right one. Neighbouring threads read
// neighbours in memory, which lie either ALONG_DEPTH or along the lines.
template <class T, class Count, class Offset, int OWN, int DEPTH, bool ALONG_DEPTH> struct Panel {
    enum {
        LINES = 16 * OWN,
        PITCH = LINES + 4,  // spreads the writes along the depth over the banks
        TERM_STEP = ALONG_DEPTH && LINES >= 32 ? 8 : 256 / LINES,
        LINE_STEP = 256 / TERM_STEP,
        MY_LINES = LINES / LINE_STEP,
        MY_TERMS = DEPTH / TERM_STEP,
        WIDTH = OWN < 4 ? OWN : 4,
    };
    unsigned line, term;
    const T* starts[MY_LINES];
    T held[MY_TERMS][MY_LINES];

    // Lines past the end repeat the last one, and their totals are never used.
    template <class F> __device__ __forceinline__ Panel(const T* data, Count first, Count count, F offset) {
        line = ALONG_DEPTH ? threadIdx.x / TERM_STEP : threadIdx.x % LINE_STEP;
        term = ALONG_DEPTH ? threadIdx.x % TERM_STEP : threadIdx.x / LINE_STEP;
#pragma unroll
        for (int i = 0; i < MY_LINES; i++) {
            Count n = first + line + i * LINE_STEP;
            starts[i] = data + offset(n < count ? n : count - 1);
        }
    }

    template <class F> __device__ __forceinline__ void fetch(Count first, Count end, F offset) {
#pragma unroll
        for (int j = 0; j < MY_TERMS; j++) {
            Count k = first + term + j * TERM_STEP;
            Offset at = offset(k < end ? k : first);
#pragma unroll
            for (int i = 0; i < MY_LINES; i++) held[j][i] = k < end ? starts[i][at] : (T)0;
        }
    }

    __device__ __forceinline__ void put(T* tile) {
#pragma unroll
        for (int j = 0; j < MY_TERMS; j++)
#pragma unroll
            for (int i = 0; i < MY_LINES; i++)
                tile[(term + j * TERM_STEP) * PITCH + line + i * LINE_STEP] = held[j][i];
    }

    // Which line is the i-th of the thread at `place`, of 16.
    INLINE unsigned own(unsigned place, int i) { return (i / WIDTH * 16 + place) * WIDTH + i % WIDTH; }

    INLINE void read(const T* tile, int k, unsigned place, T (&values)[OWN]) {
#pragma unroll
        for (int i = 0; i < OWN; i += WIDTH) {
            Pack<T, WIDTH> pack = *(const Pack<T, WIDTH>*)(tile + k * PITCH + own(place, i));
#pragma unroll
            for (int j = 0; j < WIDTH; j++) values[i + j] = pack.at[j];
        }
    }
};

INLINE float fused(float a, float b, float c) { return fmaf(a, b, c); }
INLINE double fused(double a, double b, double c) { return fma(a, b, c); }

// Adds the terms from `first` up to `end`. It ends with a barrier, after which `shared` is free.
template <int DEPTH, class T, int TM, int TN, class Count, class Left, class Right, class F, class G>
INLINE void multiply(T (&totals)[TM][TN], T* shared, Count first, Count end, Left& a, F a_at, Right& b, G b_at) {
    T *left = shared, *right = shared + DEPTH * Left::PITCH;
    a.fetch(first, end, a_at);
    b.fetch(first, end, b_at);
#pragma unroll 1
    for (Count next = first + DEPTH; next < end + DEPTH; next += DEPTH) {
        a.put(left);
        b.put(right);
        __syncthreads();
        if (next < end) {
            a.fetch(next, end, a_at);
            b.fetch(next, end, b_at);
        }
#pragma unroll 8
        for (int k = 0; k < DEPTH; k++) {
            T x[TM], y[TN];
            Left::read(left, k, threadIdx.x / 16, x);
            Right::read(right, k, threadIdx.x % 16, y);
#pragma unroll
            for (int i = 0; i < TM; i++)
#pragma unroll
                for (int j = 0; j < TN; j++) totals[i][j] = fused(x[i], y[j], totals[i][j]);
        }
        __syncthreads();
    }
}

// For a depth that `parts` blocks share. The last to finish adds up all their totals, always in one order.
template <class T, int TM, int TN>
INLINE bool gather(T (&totals)[TM][TN], T* scratch, unsigned* counter, unsigned part, unsigned parts) {
    T* mine = scratch + threadIdx.x;
#pragma unroll
    for (int i = 0; i < TM * TN; i++) {
        mine[(part * TM * TN + i) * 256] = totals[i / TN][i % TN];
        totals[i / TN][i % TN] = 0;
    }
    if (!last_to_arrive(counter, parts)) return false;
#pragma unroll(TM * TN < 8 ? 8 / (TM * TN) : 1)
    for (unsigned p = 0; p < parts; p++)
#pragma unroll
        for (int i = 0; i < TM * TN; i++) totals[i / TN][i % TN] += ((volatile T*)mine)[(p * TM * TN + i) * 256];
    return true;
}

// Lays the totals out by rows, so that neighbouring threads can finish and store neighbouring elements.
template <class Left, class Right, class T, int TM, int TN> INLINE void lay_out(T (&totals)[TM][TN], T* shared) {
#pragma unroll
    for (int i = 0; i < TM; i++)
#pragma unroll
        for (int j = 0; j < TN; j++)
            shared[Left::own(threadIdx.x / 16, i) * Right::LINES + Right::own(threadIdx.x % 16, j)] = totals[i][j];
    __syncthreads();
}
