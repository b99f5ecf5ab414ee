/* Waits, lists and notifications, where Sheaf must do as glibc does on the kernel. */
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/time.h>
#include <time.h>

#include "fixture.h"
#include "os/clock.h"

static void finish_read(const struct ends *ends, struct aiocb *read)
{
    send_text(ends->far, "x");
    assert_int_equal(wait_for_result(read), 1);
}

static void a_wait_times_out(void **state)
{
    const struct ends *ends = *state;
    struct aiocb read = block_for(ends->near, LIO_READ, &(char){0}, 1);
    const struct aiocb *const list[] = {NULL, &read, NULL};
    start(&read);
    for (long wait = 0; wait <= 20000000; wait += 20000000) {
        const uint64_t before = sheaf_now();
        assert_int_equal(aio_suspend(list, 3, &(struct timespec){.tv_nsec = wait}), -1);
        assert_int_equal(errno, EAGAIN);
        assert_true(sheaf_now() - before >= (uint64_t)wait);
    }
    finish_read(ends, &read);
    assert_int_equal(aio_suspend(list, 3, &(struct timespec){0}), 0);
}

static void ignore(int number)
{
    (void)number;
}

static void a_signal_interrupts_a_wait(void **state)
{
    const struct ends *ends = *state;
    struct aiocb read = block_for(ends->near, LIO_READ, &(char){0}, 1);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 10000}, {0, 10000}}, NULL);
    assert_int_equal(lio_listio(LIO_NOWAIT, (struct aiocb *const[]){&read}, 1, NULL), 0);
    assert_int_equal(aio_suspend((const struct aiocb *const[]){&read}, 1, NULL), -1);
    assert_int_equal(errno, EINTR);
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    finish_read(ends, &read);
}

static void *suspend_for_ever(void *block)
{
    aio_suspend((const struct aiocb *const[]){block}, 1, NULL);
    return NULL;
}

static void several_threads_wait_for_one_request(void **state)
{
    const struct ends *ends = *state;
    struct aiocb read = block_for(ends->near, LIO_READ, &(char){0}, 1);
    pthread_t threads[3];
    start(&read);
    for (size_t i = 0; i < 3; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, suspend_for_ever, &read), 0);
    aio_suspend((const struct aiocb *const[]){&read}, 1, &(struct timespec){.tv_nsec = 10000000});
    send_text(ends->far, "x");
    for (size_t i = 0; i < 3; i++)
        assert_int_equal(pthread_join(threads[i], NULL), 0);
    assert_int_equal(aio_error(&read), 0);
}

static void *write_soon(void *fd)
{
    nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
    return write(*(const int *)fd, "x", 1) == 1 ? NULL : fd;
}

static void either_kind_ends_a_mixed_wait(void **state)
{
    const struct ends *ends = *state;
    int pipe_ends[2];
    assert_int_equal(pipe(pipe_ends), 0);
    int writers[] = {ends->far, pipe_ends[1]};
    struct aiocb reads[] = {block_for(ends->near, LIO_READ, &(char){0}, 1),
                            block_for(pipe_ends[0], LIO_READ, &(char){0}, 1)};
    const struct aiocb *const list[] = {&reads[0], &reads[1]};
    start(&reads[1]);
    for (size_t i = 0; i < 2; i++) {
        pthread_t writer;
        start(&reads[0]);
        assert_int_equal(aio_suspend(list, 2, &(struct timespec){.tv_nsec = 1000000}), -1);
        assert_int_equal(errno, EAGAIN);
        assert_int_equal(pthread_create(&writer, NULL, write_soon, &writers[i]), 0);
        assert_int_equal(aio_suspend(list, 2, NULL), 0);
        assert_int_equal(aio_error(&reads[i]), 0);
        assert_int_equal(aio_error(&reads[1 - i]), EINPROGRESS);
        pthread_join(writer, NULL);
    }
    finish_read(ends, &reads[0]);
    close(pipe_ends[0]);
    close(pipe_ends[1]);
}

static struct {
    sem_t came;
    int code;
    int error;
    ssize_t count;
    pthread_t thread;
} notice;

static void record_value(union sigval value)
{
    notice.error = aio_error(value.sival_ptr);
    notice.count = aio_return(value.sival_ptr);
    notice.thread = pthread_self();
    sem_post(&notice.came);
}

static void record_signal(int number, siginfo_t *info, void *context)
{
    (void)number;
    (void)context;
    notice.code = info->si_code;
    record_value(info->si_value);
}

static void read_with_notification(const struct ends *ends, struct sigevent event)
{
    char text[8] = "";
    struct aiocb read = block_for(ends->near, LIO_READ, text, sizeof text);
    read.aio_sigevent = event;
    read.aio_sigevent.sigev_value.sival_ptr = &read;
    sem_init(&notice.came, 0, 0);
    start(&read);
    send_text(ends->far, "news");
    while (sem_wait(&notice.came) != 0)
        assert_int_equal(errno, EINTR);
    assert_int_equal(notice.error, 0);
    assert_int_equal(notice.count, 4);
}

static void a_handler_gets_the_result(void **state)
{
    sigaction(SIGUSR1, &(struct sigaction){.sa_sigaction = record_signal, .sa_flags = SA_SIGINFO},
              NULL);
    read_with_notification(*state,
                           (struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1});
    assert_int_equal(notice.code, SI_ASYNCIO);
}

static void a_new_thread_gets_the_result(void **state)
{
    read_with_notification(*state, (struct sigevent){.sigev_notify = SIGEV_THREAD,
                                                     .sigev_notify_function = record_value});
    assert_false(pthread_equal(notice.thread, pthread_self()));
}

static struct sigevent signal_with(int value)
{
    return (struct sigevent){
        .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGRTMIN, .sigev_value.sival_int = value};
}

/* The value of the next SIGRTMIN, or -1 if none comes. */
static int next_signal(long nanoseconds)
{
    sigset_t set;
    siginfo_t info;
    sigemptyset(&set);
    sigaddset(&set, SIGRTMIN);
    pthread_sigmask(SIG_BLOCK, &set, NULL);
    const struct timespec wait = {.tv_nsec = nanoseconds};
    if (sigtimedwait(&set, &info, nanoseconds ? &wait : NULL) < 0)
        return -1;
    assert_int_equal(info.si_code, SI_ASYNCIO);
    return info.si_value.sival_int;
}

static void a_list_of_files_and_sockets_is_awaited(void **state)
{
    const struct ends *ends = *state;
    FILE *file = tmpfile();
    assert_non_null(file);
    char text[4] = "";
    struct aiocb blocks[] = {
        block_for(ends->near, LIO_WRITE, "out", 3), block_for(fileno(file), LIO_WRITE, "saved", 5),
        block_for(ends->near, LIO_NOP, "never", 5), block_for(ends->near, LIO_READ, text, 3)};
    struct aiocb *const list[] = {&blocks[0], NULL, &blocks[1], &blocks[2], &blocks[3]};
    pthread_t writer;
    int far = ends->far;
    assert_int_equal(pthread_create(&writer, NULL, write_soon, &far), 0);
    assert_int_equal(lio_listio(LIO_WAIT, list, 5, NULL), 0);
    assert_int_equal(aio_return(&blocks[0]), 3);
    assert_int_equal(aio_return(&blocks[1]), 5);
    assert_int_equal(aio_return(&blocks[3]), 1);
    pthread_join(writer, NULL);
    expect_text(ends->far, "out");

    assert_int_equal(lio_listio(12345, list, 5, NULL), -1);
    assert_int_equal(errno, EINVAL);
    blocks[0].aio_lio_opcode = 99;
    assert_int_equal(lio_listio(LIO_WAIT, list, 3, NULL), -1);
    assert_int_equal(errno, EIO);
    assert_int_equal(aio_error(&blocks[0]), EINVAL);
    assert_int_equal(aio_error(&blocks[1]), 0);
    fclose(file);
}

static void a_list_is_announced_after_its_last_request(void **state)
{
    const struct ends *ends = *state;
    int pipe_ends[2];
    assert_int_equal(pipe(pipe_ends), 0);
    const int writers[] = {ends->far, pipe_ends[1]};
    struct aiocb reads[] = {block_for(ends->near, LIO_READ, &(char){0}, 1),
                            block_for(pipe_ends[0], LIO_READ, &(char){0}, 1)};
    struct aiocb *const list[] = {&reads[0], &reads[1]};
    struct sigevent event = signal_with(2);
    reads[0].aio_sigevent = signal_with(0);
    reads[1].aio_sigevent = signal_with(1);
    assert_int_equal(next_signal(1), -1);
    for (int first = 0; first < 2; first++) {
        assert_int_equal(lio_listio(LIO_NOWAIT, list, 2, &event), 0);
        assert_int_equal(aio_error(&reads[1]), EINPROGRESS);
        send_text(writers[first], "x");
        assert_int_equal(next_signal(0), first);
        assert_int_equal(next_signal(10000000), -1);
        send_text(writers[1 - first], "x");
        assert_int_equal(next_signal(0), 1 - first);
        assert_int_equal(next_signal(0), 2);
    }
    assert_int_equal(lio_listio(LIO_NOWAIT, list, 1, &event), 0);
    send_text(ends->far, "x");
    assert_int_equal(next_signal(0), 0);
    assert_int_equal(next_signal(0), 2);
    close(pipe_ends[0]);
    close(pipe_ends[1]);
}

static atomic_int signals_counted;

static void count_signal(int number)
{
    (void)number;
    signals_counted++;
}

static void no_signal_is_lost_when_many_complete_at_once(void **state)
{
    const struct ends *ends = *state;
    char text[20];
    struct aiocb reads[sizeof text];
    sigaction(SIGRTMIN + 1, &(struct sigaction){.sa_handler = count_signal}, NULL);
    for (size_t i = 0; i < sizeof text; i++) {
        reads[i] = block_for(ends->near, LIO_READ, &text[i], 1);
        reads[i].aio_sigevent =
            (struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGRTMIN + 1};
        start(&reads[i]);
    }
    send_text(ends->far, "twenty bytes of text");
    assert_int_equal(wait_for_result(&reads[sizeof text - 1]), 1);
    while (signals_counted < (int)sizeof text)
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    assert_memory_equal(text, "twenty bytes of text", sizeof text);
}

int run_waiting(void)
{
    const struct CMUnitTest cases[] = {
        STREAM_CASE(a_wait_times_out),
        STREAM_CASE(a_signal_interrupts_a_wait),
        STREAM_CASE(several_threads_wait_for_one_request),
        STREAM_CASE(either_kind_ends_a_mixed_wait),
        STREAM_CASE(a_handler_gets_the_result),
        STREAM_CASE(a_list_of_files_and_sockets_is_awaited),
        STREAM_CASE(a_list_is_announced_after_its_last_request),
        STREAM_CASE(no_signal_is_lost_when_many_complete_at_once),
        STREAM_CASE(a_new_thread_gets_the_result),
    };
    return cmocka_run_group_tests(cases, NULL, NULL);
}
