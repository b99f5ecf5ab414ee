/* What a program can ask about a socket's state, through getsockopt() and ioctl(). */
#ifndef PRELOAD_SOCKETS_FIGURES_H
#define PRELOAD_SOCKETS_FIGURES_H

#include "preload/sockets/socket.h"

/* Room for Linux's struct tcp_info, whose header cannot be included beside libc's. */
#define FIGURE_SIZE_MAX 512

union figure {
    int number;
    char bytes[FIGURE_SIZE_MAX];
};

/* Returns its size, or 0 if the stack has no say in this option. */
socklen_t figure_of_option(struct socket *socket, int level, int name, union figure *figure);

/* FIONREAD, SIOCOUTQ, SIOCOUTQNSD or SIOCATMARK. -ENOTTY for any other request. */
int figure_of_request(struct socket *socket, unsigned long request, int *figure);

#endif
