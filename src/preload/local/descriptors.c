#include "preload/local/descriptors.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/util.h"

/* Past 63 the kernel would have to enlarge the table, which stalls a program with threads. */
#define PRIVATE_FIRST 48

#define CAPACITY_MIN 1024

struct descriptor descriptors[DESCRIPTORS_MAX];
atomic_uint descriptors_capacity = DESCRIPTORS_MAX;
atomic_bool is_confined;

static atomic_int end;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static _Thread_local struct {
    unsigned depth;
    bool was_inside;
    int cancel_state;
    int saved_errno;
} holder;

int descriptors_end(void)
{
    return atomic_load_explicit(&end, memory_order_relaxed);
}

void unmap_unused(void *start, const void *past)
{
    const size_t page = (size_t)getpagesize();
    uint8_t *first = (uint8_t *)start + -(uintptr_t)start % page;
    if (first < (const uint8_t *)past)
        munmap(first, (size_t)((const uint8_t *)past - first) / page * page);
}

void descriptors_shrink(void)
{
    const unsigned before = descriptors_capacity;
    descriptors_capacity = MIN((unsigned)MAX(descriptors_end(), CAPACITY_MIN), before);
    unmap_unused(descriptors + descriptors_capacity, descriptors + before);
}

struct descriptor *descriptor_set_kind(int fd, enum descriptor_kind kind)
{
    if ((unsigned)fd >= descriptors_capacity)
        return NULL;
    int seen = descriptors_end();
    while (seen <= fd && !atomic_compare_exchange_weak(&end, &seen, fd + 1))
        continue;
    memset(&descriptors[fd].tcp, 0, sizeof descriptors[fd].tcp);
    descriptors[fd].kind = (uint8_t)kind;
    return &descriptors[fd];
}

void descriptor_keep_private(int fd, int *owner)
{
    const int moved = fd < PRIVATE_FIRST ? REAL(fcntl)(fd, F_DUPFD_CLOEXEC, PRIVATE_FIRST) : -1;
    if (moved >= 0)
        REAL(syscall)(SYS_close, fd);
    *owner = moved >= 0 ? moved : fd;
    struct descriptor *descriptor = descriptor_set_kind(*owner, KIND_PRIVATE);
    if (descriptor)
        descriptor->owner = owner;
}

void descriptor_close_private(int *owner)
{
    descriptor_set_kind(*owner, KIND_OTHER);
    REAL(syscall)(SYS_close, *owner); /* unlike close(), no cancellation point */
    *owner = -1;
}

/* The holder makes calls that are cancellation points. */
void table_lock(void)
{
    if (holder.depth) {
        holder.depth++;
        return;
    }
    const int saved_errno = errno;
    int cancel_state = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    holder.was_inside = local_lock(&lock);
    holder.depth = 1;
    holder.cancel_state = cancel_state;
    holder.saved_errno = saved_errno;
}

void table_unlock(void)
{
    if (--holder.depth)
        return;
    const int saved_errno = holder.saved_errno;
    const int cancel_state = holder.cancel_state;
    local_unlock(&lock, holder.was_inside);
    pthread_setcancelstate(cancel_state, NULL);
    errno = saved_errno;
}

void table_after_fork(void)
{
    for (int fd = 0; fd < descriptors_end(); fd++) {
        if (descriptor_kind(fd) == KIND_PRIVATE)
            descriptor_close_private(descriptors[fd].owner);
        for (unsigned kind = 0; kind < KERNEL_CALL_KINDS; kind++) {
            /* Writing zeros would copy the whole table. */
            if (descriptors[fd].kernel_calls[kind])
                descriptors[fd].kernel_calls[kind] = 0;
        }
    }
}
