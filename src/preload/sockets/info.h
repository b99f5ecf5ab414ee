/* What a program can ask about a socket's state, through getsockopt() and ioctl(). */
#ifndef PRELOAD_SOCKETS_INFO_H
#define PRELOAD_SOCKETS_INFO_H

#include "preload/sockets/socket.h"

/* Room for Linux's struct tcp_info, whose header cannot be included beside libc's. */
#define ANSWER_SIZE_MAX 512

union answer {
    int number;
    char bytes[ANSWER_SIZE_MAX];
};

/* Returns its size, or 0 if the stack has no say in this option. */
socklen_t info_get_option(struct socket *socket, int level, int name, union answer *answer);

/* FIONREAD, SIOCOUTQ, SIOCOUTQNSD or SIOCATMARK. -ENOTTY for any other request. */
int info_ioctl(struct socket *socket, unsigned long request, int *answer);

#endif
