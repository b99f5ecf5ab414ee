/* Reports a socket's state in Linux's terms, for getsockopt() and ioctl(). Use the lock. */
#ifndef PRELOAD_SOCKETS_INFO_H
#define PRELOAD_SOCKETS_INFO_H

#include "preload/sockets/socket.h"

/* Room for Linux's struct tcp_info, whose header cannot be included beside libc's. */
#define ANSWER_SIZE_MAX 512

union answer {
    int number;
    char bytes[ANSWER_SIZE_MAX];
};

/* Returns the answer's size, or 0 if this option does not come from the stack. */
socklen_t info_get_option(struct socket *socket, int level, int name, union answer *answer);

/* Answers FIONREAD, SIOCOUTQ, SIOCOUTQNSD and SIOCATMARK. Returns -ENOTTY for any other request. */
int info_ioctl(struct socket *socket, unsigned long request, int *answer);

#endif
