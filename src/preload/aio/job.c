/* The life of a request: how it is accepted, cancelled and reported. */
#include "preload/aio/job.h"

#include <limits.h>
#include <stdlib.h>

#include "preload/aio/block.h"
#include "preload/aio/notify.h"
#include "preload/aio/suspend.h"
#include "preload/call.h"
#include "preload/ending.h"
#include "preload/sleep.h"

static struct list lines = {{&lines.ends, &lines.ends}};
static struct list all_writes = {{&all_writes.ends, &all_writes.ends}};

static struct job *job_at(struct list_node *node)
{
    return CONTAINER_OF(node, struct job, node);
}

static struct job_queue *queue_of(const struct job *job)
{
    return job->writes ? &job->line->writes : &job->line->reads;
}

static void leave_line(struct job *job)
{
    if (!job->line)
        return;
    queue_of(job)->count--;
    list_remove(&job->node);
    job->line = NULL;
}

static void report(struct job *job, ssize_t result)
{
    struct aiocb *block = job->block;
    job->block = NULL;
    if (!block || job->era != block_era())
        return;
    background_count_requests(-1);
    block_end(block, result);
    suspend_wake(block);
    notify(&job->event);
    if (job->group)
        group_leave(job->group, result < 0);
}

void job_end(struct job *job, ssize_t result)
{
    if (job->recall) {
        job->recall->pending--;
        job->recall->cancelled |= result == -ECANCELED;
    }
    leave_line(job);
    list_remove(&job->among_writes);
    report(job, result);
    free(job);
}

/* ---- Lines ---- */

static void serve_line(struct observer *observer, unsigned events)
{
    (void)events;
    struct line *line = CONTAINER_OF(observer, struct line, observer);
    if (!line->socket->is_stream)
        transfer_datagrams(line);
}

/* A stream's writes go on. Its reads are reported now, so that close() leaves none in progress. */
static void close_line(struct observer *observer)
{
    struct line *line = CONTAINER_OF(observer, struct line, observer);
    struct job_queue *const queues[] = {&line->reads, &line->writes};
    for (size_t i = 0; i < ARRAY_LENGTH(queues); i++) {
        LIST_EACH (node, &queues[i]->jobs) {
            struct job *job = job_at(node);
            leave_line(job);
            if (!line->socket->is_stream)
                job_end(job, -ECANCELED);
            else if (!job->writes)
                report(job, -ECANCELED);
        }
    }
    list_remove(&line->node);
    free(line);
}

static struct line *find_line(struct object *object)
{
    LIST_EACH (node, &object->observers) {
        struct observer *observer = CONTAINER_OF(node, struct observer, node);
        if (observer->changed == serve_line)
            return CONTAINER_OF(observer, struct line, observer);
    }
    return NULL;
}

static struct line *need_line(struct object *object)
{
    struct line *line = find_line(object);
    if (line || !(line = calloc(1, sizeof *line)))
        return line;
    line->observer = (struct observer){.changed = serve_line, .gone = close_line};
    line->socket = socket_of(object);
    list_init(&line->reads.jobs);
    list_init(&line->writes.jobs);
    list_append(&lines, &line->node);
    list_append(&object->observers, &line->observer.node);
    return line;
}

/* ---- Starting ---- */

static struct job *job_new(struct line *line, struct aiocb *block, bool writes, struct group *group)
{
    struct job_queue *queue = writes ? &line->writes : &line->reads;
    struct job *job = queue->count < JOBS_MAX ? malloc(sizeof *job) : NULL;
    if (!job)
        return NULL;
    *job = (struct job){.line = line,
                        .block = block,
                        .group = group,
                        .event = block->aio_sigevent,
                        .bytes = {(void *)block->aio_buf, block->aio_nbytes},
                        .fd = block->aio_fildes,
                        .era = block_era(),
                        .writes = writes};
    list_append(&queue->jobs, &job->node);
    queue->count++;
    if (writes)
        list_append(&all_writes, &job->among_writes);
    background_count_requests(1);
    if (group)
        group_join(group);
    return job;
}

/* As in glibc, only a wrong priority and a lack of room fail the call itself. */
static int start(struct object *object, struct aiocb *block, int opcode, struct group *group)
{
    if (block->aio_reqprio < 0 || block->aio_reqprio > AIO_PRIO_DELTA_MAX)
        return -EINVAL;
    struct line *line = need_line(object);
    struct job *job = line ? job_new(line, block, opcode == LIO_WRITE, group) : NULL;
    if (!job)
        return -EAGAIN;
    block_begin(block);
    if (opcode != LIO_READ && opcode != LIO_WRITE) {
        job_end(job, -EINVAL);
    } else if (!job->bytes.iov_base && job->bytes.iov_len) {
        job_end(job, -EFAULT);
    } else if (!line->socket->is_stream) {
        transfer_datagrams(line);
    } else if (transfer_post(job) < 0) {
        job->event.sigev_notify = SIGEV_NONE;
        job_end(job, -EAGAIN);
        return -EAGAIN;
    }
    return 0;
}

static int start_if_ours(struct aiocb *block, int opcode, struct group *group)
{
    RETURN_IF_SOCKET(int, block->aio_fildes, CALL_PLAIN, start(object, block, opcode, group));
    return JOB_NOT_OURS;
}

int job_start(struct aiocb *block, int opcode, struct group *group)
{
    const int result = start_if_ours(block, opcode, group);
    if (result == -1) {
        block_begin(block);
        block_end(block, -errno);
    }
    return result;
}

/* ---- Cancelling ---- */

/* False if the job must go on. A read that holds data ends too, but reports it. */
static bool recall_job(struct job *job, struct recall *recall)
{
    const struct socket *socket = job->line->socket;
    if (socket->is_stream &&
        (job->copied || stack_cancel(socket->handle, job->bytes.iov_base, job) < 0))
        return false;
    job->recall = recall;
    if (recall)
        recall->pending++;
    if (!socket->is_stream)
        job_end(job, -ECANCELED);
    return true;
}

static int cancel(struct object *object, int fd, const struct aiocb *block)
{
    if (block && block->aio_fildes != fd)
        return -EINVAL;
    shim_drive();
    struct line *line = find_line(object);
    if (!line)
        return AIO_ALLDONE;
    struct recall recall = {0};
    bool some_go_on = false;
    struct job_queue *const queues[] = {&line->reads, &line->writes};
    for (size_t i = 0; i < ARRAY_LENGTH(queues); i++) {
        LIST_EACH (node, &queues[i]->jobs) {
            struct job *job = job_at(node);
            if (block ? job->block == block : job->fd == fd)
                some_go_on |= !recall_job(job, &recall);
        }
    }
    while (recall.pending)
        shim_drive();
    if (some_go_on)
        return AIO_NOTCANCELED;
    return recall.cancelled ? AIO_CANCELED : AIO_ALLDONE;
}

int job_cancel(int fd, struct aiocb *block)
{
    RETURN_IF_SOCKET(int, fd, CALL_PLAIN, cancel(object, fd, block));
    return JOB_NOT_OURS;
}

/* ---- The process ---- */

void jobs_abandon(void)
{
    block_begin_era();
    LIST_EACH (each, &lines) {
        struct line *line = CONTAINER_OF(each, struct line, node);
        LIST_EACH (node, &line->reads.jobs)
            recall_job(job_at(node), NULL);
        list_remove(&line->observer.node);
        close_line(&line->observer);
    }
}

void jobs_each_buffer(void (*visit)(const void *start, size_t length))
{
    LIST_EACH (node, &all_writes) {
        const struct job *job = CONTAINER_OF(node, struct job, among_writes);
        visit(job->bytes.iov_base, job->bytes.iov_len);
    }
}

void jobs_after_fork(void)
{
    block_begin_era();
    list_init(&lines);
    list_init(&all_writes);
    suspend_forget_waiters();
}
