/*
 * Carries out requests with blocking calls in threads, as glibc does, one at a time for each
 * descriptor and direction. This serves the requests that were pending when the stack moved out of
 * the process, and shared UDP sockets, which glibc's own read() would not understand.
 */
#include <poll.h>
#include <unistd.h>

#include "preload/aio/request.h"

static struct list requests = {{&requests.ends, &requests.ends}};

static struct request *first_of(int fd, bool writes)
{
    LIST_EACH (node, &requests) {
        struct request *request = CONTAINER_OF(node, struct request, node);
        if (request->fd == fd && request->writes == writes)
            return request;
    }
    return NULL;
}

static void end(struct request *request, ssize_t result)
{
    list_remove(&request->node);
    request_end(request, result);
}

static ssize_t transfer(const struct request *request)
{
    const struct iovec bytes = request->bytes;
    struct pollfd polled = {request->fd, request->writes ? POLLOUT : POLLIN, 0};
    for (;; poll(&polled, 1, -1)) {
        const ssize_t result = request->writes
                                   ? send(request->fd, bytes.iov_base, bytes.iov_len, MSG_NOSIGNAL)
                                   : read(request->fd, bytes.iov_base, bytes.iov_len);
        if (result >= 0 || errno != EAGAIN)
            return result < 0 ? -errno : result;
    }
}

static void *run(void *first)
{
    for (struct request *request = first; request;) {
        const ssize_t result = transfer(request);
        const int fd = request->fd;
        const bool writes = request->writes;
        preload_enter();
        end(request, result);
        request = first_of(fd, writes);
        preload_leave();
    }
    return NULL;
}

void threaded_add(struct request *request)
{
    const bool is_first = !first_of(request->fd, request->writes);
    list_append(&requests, &request->node);
    if (is_first && thread_start(NULL, run, request) < 0)
        end(request, -EAGAIN);
}

bool threaded_has(int fd)
{
    return first_of(fd, false) || first_of(fd, true);
}

int threaded_cancel(int fd, const struct aiocb *block)
{
    int result = AIO_ALLDONE;
    LIST_EACH (node, &requests) {
        struct request *request = CONTAINER_OF(node, struct request, node);
        if (request->fd != fd || (block && request->block != block))
            continue;
        if (request == first_of(fd, request->writes)) {
            result = AIO_NOTCANCELED;
        } else {
            end(request, -ECANCELED);
            result = result == AIO_ALLDONE ? AIO_CANCELED : result;
        }
    }
    return result;
}

void threaded_forget(void)
{
    list_init(&requests);
}
