/* The workloads and the timing that bare.c and mpi.c share. */

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { WINDOW = 64, ROUNDS = 7, LARGE = 1 << 20 };

static int leads;

/* Sending and receiving 8 bytes, and windows of messages and of writes. */
static void say(void), hear(void), stream(int windows, size_t len), large_writes(int windows);

static void ping_pong(int trips)
{
    while (trips--) {
        if (leads)
            say();
        hear();
        if (!leads)
            say();
    }
}

static void small_stream(int windows)
{
    stream(windows, 8);
}

static void large_stream(int windows)
{
    stream(windows, LARGE);
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static int by_value(const void *a, const void *b)
{
    return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b);
}

/* The median seconds for each of `count` repetitions. */
static double measure(void (*run)(int), int count)
{
    double times[ROUNDS];
    run(count);
    for (int i = 0; i < ROUNDS; i++) {
        double start = now();
        run(count);
        times[i] = (now() - start) / count;
    }
    qsort(times, ROUNDS, sizeof *times, by_value);
    return times[ROUNDS / 2];
}

static void report(void)
{
    double trip = measure(ping_pong, 4000), small = measure(small_stream, 100);
    double large = measure(large_stream, 2), writes = measure(large_writes, 2);
    if (!leads)
        return;
    printf("send-lat   8     %.0f ns\n", trip / 2 * 1e9);
    printf("send-rate  8     %.3f M/s\n", WINDOW / small / 1e6);
    printf("send-bw    1 Mi  %.2f GB/s\n", WINDOW / large * LARGE / 1e9);
    printf("write-bw   1 Mi  %.2f GB/s\n", WINDOW / writes * LARGE / 1e9);
}
