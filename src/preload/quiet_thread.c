/* Starts a thread with every signal blocked. */
#include "preload/quiet_thread.h"

#include <signal.h>

#include "preload/libc.h"

int start_quiet_thread(const pthread_attr_t *attributes, void *(*run)(void *), void *argument)
{
    sigset_t all;
    sigset_t before;
    pthread_t thread;
    sigfillset(&all);
    REAL(pthread_sigmask)(SIG_SETMASK, &all, &before);
    const int error = pthread_create(&thread, attributes, run, argument);
    REAL(pthread_sigmask)(SIG_SETMASK, &before, NULL);
    if (!error && !attributes)
        pthread_detach(thread);
    return -error;
}
