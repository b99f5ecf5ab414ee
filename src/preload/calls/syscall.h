/*
 * Replaces libc's syscall(), through which libuv and others make some calls by number, for both
 * preload libraries. A missed close would have the next file taken for the socket, and a missed
 * send would go through the kernel.
 */
#ifndef PRELOAD_CALLS_SYSCALL_H
#define PRELOAD_CALLS_SYSCALL_H

#include <stdbool.h>
#include <stddef.h>

union word {
    long number;
    size_t size;
    void *pointer;
};

/* Each library defines these two. Every call with its six arguments goes to the first. */
long syscall_serve(long call, const union word *words);
bool syscall_concerns(int fd);

/* Makes a call on descriptors by its name in libc, which the library replaces. Others are passed.
 */
long syscall_through_libc(long call, const union word *words);

/* Passes the call to the kernel. */
long syscall_pass(long call, const union word *words);

#endif
