// Runs a kernel's blocks one after the other, in a scrambled order. A block's threads are coroutines, and
// each runs until it has to wait.
//
// Kernels are compiled with -fsanitize=thread but without its library, so each load and store comes here.
// One that is out of bounds or misaligned, or that no barrier orders with another thread's, ends the launch.

#undef _FORTIFY_SOURCE  // its longjmp refuses to change stacks
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <ucontext.h>

typedef unsigned long long word;
struct Index { unsigned x, y, z; };
struct Indices { Index thread, block, block_size, grid_size; };
enum { MOST_THREADS = 1024, WARP = 32, STACK = 128 << 10, MOST_SHARED = 48 << 10 };
enum Waits { NOTHING, BLOCK, LANES, FINISHED };

extern "C" { Indices emulated_indices; }
static Indices& now = emulated_indices;

struct Thread {
    jmp_buf resume;
    bool started;
    Waits waits;
    word offered[2];
    unsigned shuffles;
};

static Thread threads[MOST_THREADS];
alignas(64) static char stacks[MOST_THREADS][STACK], shared[MOST_SHARED];
static jmp_buf scheduler;
static void (*kernel)(void**);
static void** parameters;
static unsigned shared_size, votes, outcome;
static char fault[256];

// Every launch, block and barrier takes the next number, so a larger one is later.
static word ticks, launch_began, block_began, block_met, warp_met[MOST_THREADS / WARP];

static void wait_for(Waits what) {
    Thread& me = threads[now.thread.x];
    me.waits = what;
    if (!_setjmp(me.resume)) _longjmp(scheduler, 1);
}

[[noreturn]] static void stop(const char* what, const void* address) {
    snprintf(fault, sizeof fault, "%s, at %p, in thread %u of block %u", what, address, now.thread.x, now.block.x);
    _longjmp(scheduler, 1);
}

static void live() {
    for (;;) {
        kernel(parameters);
        wait_for(FINISHED);
    }
}

static void resume(unsigned t) {
    now.thread.x = t;
    if (_setjmp(scheduler)) return;
    if (threads[t].started) _longjmp(threads[t].resume, 1);
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = stacks[t], context.uc_stack.ss_size = STACK;
    makecontext(&context, live, 0);
    threads[t].started = true;
    setcontext(&context);
}

// Until all its threads have finished or wait for the block.
static void run_warp(unsigned warp, unsigned count, bool backwards) {
    Thread* lanes = threads + warp * WARP;
    for (;;) {
        unsigned waiting = 0;
        for (unsigned i = 0; i < count && !*fault; i++) {
            unsigned lane = backwards ? count - 1 - i : i;
            if (lanes[lane].waits == NOTHING) resume(warp * WARP + lane);
            waiting += lanes[lane].waits == LANES;
        }
        if (!waiting || *fault) return;
        if (waiting < WARP) return (void)strcpy(fault, "only some threads of a warp reach a shuffle or its barrier");
        for (unsigned i = 0; i < count; i++) lanes[i].waits = NOTHING;
    }
}

static void run_block(unsigned count, bool backwards) {
    block_began = block_met = ++ticks;
    shared_size = votes = 0;
    for (unsigned t = 0; t < count; t++) threads[t].waits = NOTHING, threads[t].shuffles = 0;
    for (unsigned warps = (count + WARP - 1) / WARP;;) {
        for (unsigned i = 0; i < warps && !*fault; i++) {
            unsigned warp = backwards ? warps - 1 - i : i, left = count - warp * WARP;
            run_warp(warp, left < WARP ? left : WARP, backwards);
        }
        unsigned waiting = 0;
        for (unsigned t = 0; t < count; t++) waiting += threads[t].waits == BLOCK;
        if (!waiting || *fault) return;
        if (waiting < count) return (void)strcpy(fault, "only some threads of a block reach a barrier");
        for (unsigned t = 0; t < count; t++) threads[t].waits = NOTHING;
        block_met = ++ticks, outcome = votes, votes = 0;
    }
}

// ---- what has been done to each element of memory during this launch

struct Touch {
    word first, last;  // when
    unsigned short thread;
    bool several_threads, several_warps;  // since the last barrier that would have ordered them
};
struct Cell { word address; Touch read, written; };
struct Region { word start, end; };

static Region* regions;
static unsigned region_count;
static Cell* cells;
static word cell_mask, cell_count;
static Cell shared_cells[MOST_SHARED];

static bool is_current(const Cell& cell) { return cell.read.last >= launch_began || cell.written.last >= launch_began; }

static Cell& place_of(word address) {
    word i = (address >> 2) + ((address >> 10) * 0x9e3779b97f4a7c15ull >> 32);
    while (is_current(cells[i & cell_mask]) && cells[i & cell_mask].address != address) i += 257;
    return cells[i & cell_mask];
}

static Cell& cell_of(word address) {
    if (2 * cell_count >= cell_mask) {
        Cell* old = cells;
        word size = old ? cell_mask + 1 : 0;
        cell_mask = size ? 4 * size - 1 : 0xffff;
        cells = (Cell*)calloc(cell_mask + 1, sizeof(Cell));
        for (word i = 0; i < size; i++)
            if (is_current(old[i])) place_of(old[i].address) = old[i];
        free(old);
    }
    Cell& cell = place_of(address);
    if (!is_current(cell)) cell = Cell{address}, cell_count++;
    return cell;
}

static bool is_ordered(const Touch& touch, word since) {
    unsigned t = now.thread.x;
    if (touch.last < since) return true;
    if (touch.first < block_began) return false;
    if (touch.last < block_met) return true;
    if (touch.several_warps || touch.thread / WARP != t / WARP) return false;
    return touch.last < warp_met[t / WARP] || (touch.thread == t && !touch.several_threads);
}

static void note(Touch& touch, word since) {
    unsigned t = now.thread.x;
    if (touch.last < since) touch.first = ticks;
    bool recent = touch.last >= block_met;
    touch.several_warps = recent && (touch.several_warps || touch.thread / WARP != t / WARP);
    touch.several_threads = recent && touch.last >= warp_met[t / WARP] && (touch.several_threads || touch.thread != t);
    touch.last = ticks, touch.thread = t;
}

static bool is_allocated(word start, word size) {
    static unsigned last;
    if (last < region_count && regions[last].start <= start && start + size <= regions[last].end) return true;
    unsigned low = 0, high = region_count;
    while (high - low > 1) (regions[(low + high) / 2].start <= start ? low : high) = (low + high) / 2;
    last = low;
    return region_count && regions[low].start <= start && start + size <= regions[low].end;
}

enum Access { READ, WRITE, UNORDERED };

static void touch(void* pointer, word size, Access access) {
    word address = (word)pointer;
    if (address - (word)stacks < sizeof stacks || address - (word)&now < sizeof now) return;
    bool is_shared = address - (word)shared < sizeof shared;
    if (is_shared ? address + size > (word)shared + shared_size : !is_allocated(address, size))
        stop("an access is out of bounds", pointer);
    if (address % (size < 16 ? size : 16)) stop("an access is misaligned", pointer);
    if (access == UNORDERED) return;
    word since = is_shared ? block_began : launch_began;
    for (word at = address; at < address + (is_shared ? size : 1); at += 4) {
        Cell& cell = is_shared ? shared_cells[at - (word)shared] : cell_of(at);
        if (!is_ordered(cell.written, since)) stop("another thread writes this element, in a race", pointer);
        if (access == WRITE && !is_ordered(cell.read, since)) stop("another thread reads this element, in a race", pointer);
        if (access == READ && is_shared && cell.written.last < since) stop("shared memory is read unwritten", pointer);
        note(access == WRITE ? cell.written : cell.read, since);
    }
}

extern "C" {

#define HOOKS(size)                                                                \
    void __tsan_read##size(void* p) { touch(p, size, READ); }                      \
    void __tsan_write##size(void* p) { touch(p, size, WRITE); }                    \
    void __tsan_volatile_read##size(void* p) { touch(p, size, UNORDERED); }        \
    void __tsan_volatile_write##size(void* p) { touch(p, size, UNORDERED); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __tsan_read_range(void* p, word size) { touch(p, size, READ); }
void __tsan_write_range(void* p, word size) { touch(p, size, WRITE); }
void __tsan_init() {}

void emulated_atomic(void* address, unsigned size) {
    if (regions) touch(address, size, UNORDERED);
}

char* emulated_shared(unsigned size) {
    if (size > MOST_SHARED) stop("a block asks for more than 48 KB of shared memory", 0);
    if (!shared_size) memset(shared, 0xff, shared_size = size);
    return shared;
}

int emulated_barrier(int vote) {
    votes |= vote != 0;
    wait_for(BLOCK);
    return outcome;
}

void emulated_warp_barrier() {
    word before = ticks;
    wait_for(LANES);
    word& met = warp_met[now.thread.x / WARP];
    if (met <= before) met = ++ticks;  // by the first thread to go on
}

// It orders no memory. With two slots, a thread may offer its next value before the others have read this one.
word emulated_shuffle(unsigned mask, word value, int other_lane) {
    if (mask != 0xffffffff || other_lane >= WARP) stop("a shuffle is not among the whole warp", 0);
    unsigned t = now.thread.x, slot = threads[t].shuffles++ % 2;
    threads[t].offered[slot] = value;
    wait_for(LANES);
    return threads[t / WARP * WARP + other_lane].offered[slot];
}

word emulated_clock() {
    timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

// Returns what went wrong, or "". `allocated` is sorted.
const char* emulated_launch(
    void (*run)(void**), void** given, unsigned blocks, unsigned count, Region* allocated, unsigned allocations) {
    kernel = run, parameters = given, regions = allocated, region_count = allocations;
    now = Indices{{}, {}, {count, 1, 1}, {blocks, 1, 1}};
    launch_began = ++ticks, cell_count = 0, *fault = 0;
    // The first block is first and the last is last, as the kernels' clocks expect.
    for (word i = 0; i < blocks && !*fault; i++) {
        now.block.x = i && i + 1 < blocks ? 1 + i * 4294967291ull % (blocks - 2) : i;
        run_block(count, i % 2);
    }
    if (*fault)
        for (Thread& thread : threads) thread.started = false;
    return fault;
}
}
