/* Telling a program that a request, or a list of them, has completed. */
#ifndef PRELOAD_AIO_NOTIFY_H
#define PRELOAD_AIO_NOTIFY_H

#include <signal.h>

/* Inside. Queues the signal or starts the thread that `event` asks for, if any. */
void notify(const struct sigevent *event);

#endif
