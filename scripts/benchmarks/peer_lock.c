/* Preloaded for peer_lock.py. Adds up the CPU time from each thread's taking Python's lock to its giving it up. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <time.h>

/* Only the thread that holds the lock writes these. */
long long held_ns, releases;
/* A new thread's clock starts at 0, and taking the lock is the first thing that it does. */
static __thread long long taken_at;

static long long thread_time(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

void *PyEval_SaveThread(void) {
    static void *(*give_up)(void);
    if (!give_up) give_up = dlsym(RTLD_NEXT, "PyEval_SaveThread");
    held_ns += thread_time() - taken_at;
    releases++;
    return give_up();
}

void PyEval_RestoreThread(void *thread) {
    static void (*take)(void *);
    if (!take) take = dlsym(RTLD_NEXT, "PyEval_RestoreThread");
    take(thread);
    taken_at = thread_time();
}
