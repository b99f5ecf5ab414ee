/* Starting a list of requests, which may be for Sheaf's sockets and for other descriptors. */
#ifndef PRELOAD_AIO_LISTIO_H
#define PRELOAD_AIO_LISTIO_H

#include <aio.h>

/* All of lio_listio(). */
int listio(int mode, struct aiocb *const list[], int count, struct sigevent *event);

#endif
