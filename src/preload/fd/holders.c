#include "preload/fd/holders.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "os/internal_fd.h"
#include "preload/fd/table.h"
#include "preload/libc.h"
#include "preload/thread/drive.h"

/* The interval doubles. With very many files it is longer, so that polling stays cheap. */
#define INTERVAL_MIN MILLISECOND
#define INTERVAL_MAX (32 * MILLISECOND)
#define INTERVAL_PER_FILE (10 * MICROSECOND)
#define CHECK_AT_CLOSE_MAX 64 /* with more files than this, a close leaves it to the timer */
#define BATCH 64

static struct {
    int set_fd;
    int all_fd;
    struct table by_cookie;
    struct list files;
    size_t count;
    struct timer timer;
    uint64_t interval;
    bool has_new;
    void (*on_release)(struct file *file);
} watched = {.set_fd = -1, .all_fd = -1, .files = {{&watched.files.ends, &watched.files.ends}}};

int kernel_option(int fd, int level, int name)
{
    int value = 0;
    REAL(getsockopt)(fd, level, name, &value, &(socklen_t){sizeof value});
    return value;
}

uint64_t kernel_cookie(int fd)
{
    uint64_t cookie = 0;
    REAL(getsockopt)(fd, SOL_SOCKET, SO_COOKIE, &cookie, &(socklen_t){sizeof cookie});
    return cookie;
}

void holders_count_fork(void)
{
    file_fork_count++;
}

static void set_real_socket_aside(struct file *file, int fd)
{
    const int flags = SOCK_CLOEXEC | (REAL(fcntl)(fd, F_GETFL) & O_NONBLOCK ? SOCK_NONBLOCK : 0);
    const int idle = REAL(socket)(kernel_option(fd, SOL_SOCKET, SO_DOMAIN),
                                  kernel_option(fd, SOL_SOCKET, SO_TYPE) | flags, 0);
    if (idle < 0)
        return;
    file->real_fd = descriptor_hide(REAL(fcntl)(fd, F_DUPFD_CLOEXEC, 0));
    if (file->real_fd >= 0) {
        file_unwatch_kernel(file);
        file_watch_kernel(file, file->real_fd);
        descriptor_mark(idle);
        file->holders.cookie = 0;
        for (; fd >= 0; fd = descriptor_find(file, fd + 1))
            descriptor_replace(fd, idle);
    }
    REAL(close)(idle);
}

static int add_to_set(int *set_fd, int fd, uint64_t cookie)
{
    struct epoll_event event = {EPOLLOUT, {.u64 = cookie}};
    if (!watched.by_cookie.buckets &&
        table_init(&watched.by_cookie, stack_memory(process_stack)) < 0)
        return -ENOMEM;
    if (*set_fd < 0 && (*set_fd = internal_fd(epoll_create1(EPOLL_CLOEXEC))) < 0)
        return -errno;
    return or_errno(REAL(epoll_ctl)(*set_fd, EPOLL_CTL_ADD, fd, &event));
}

static int register_placeholder(struct file *file, int fd)
{
    const uint64_t cookie = file->holders.cookie ? 0 : kernel_cookie(fd);
    const int error = cookie ? add_to_set(&watched.all_fd, fd, cookie) : 0;
    if (cookie && !error)
        file->holders.cookie = cookie;
    return error;
}

int holders_prepare_fork(void)
{
    int error = 0;
    holders_count_fork();
    for (int fd = 0; process_loop && fd < descriptors_end(); fd++) {
        struct file *file = descriptor_kind(fd) == DESCRIPTOR_SOCKET ? descriptor_file(fd) : NULL;
        if (file && file->kernel_fd >= 0 && file->real_fd < 0)
            set_real_socket_aside(file, fd);
        const int result = file ? register_placeholder(file, fd) : 0;
        error = result ? result : error;
    }
    return error;
}

static void arm_timer(uint64_t interval)
{
    watched.interval = MAX(MIN(interval, INTERVAL_MAX), watched.count * INTERVAL_PER_FILE);
    const uint64_t due = loop_now(process_loop) + watched.interval;
    if (!timer_is_armed(&watched.timer) || due < watched.timer.deadline)
        loop_arm_timer(process_loop, &watched.timer, due);
}

static void on_timer(struct timer *timer)
{
    (void)timer;
    if (holders_check())
        arm_timer(2 * watched.interval);
}

static void watch(struct file *file)
{
    file_hold(file);
    list_append(&watched.files, &file->holders.node);
    table_insert(&watched.by_cookie, &file->holders.table_node, (uint32_t)file->holders.cookie);
    watched.count++;
    watched.has_new = true;
    watched.timer.fire = on_timer;
    arm_timer(INTERVAL_MIN);
}

void holders_watch_all(void)
{
    if (watched.set_fd >= 0 && watched.set_fd != watched.all_fd)
        close(watched.set_fd);
    watched.set_fd = watched.all_fd;
    LIST_EACH (node, &open_files) {
        struct file *file = file_at(node);
        if (file->holders.cookie && !list_is_linked(&file->holders.node))
            watch(file);
    }
}

void holders_before_close(int fd)
{
    struct file *file = descriptor_kind(fd) == DESCRIPTOR_SOCKET ? descriptor_file(fd) : NULL;
    if (file && file->fork_count != file_fork_count && file->descriptors == 1 &&
        (file->kernel_fd < 0 || file->real_fd >= 0) && !watched.on_release &&
        !list_is_linked(&file->holders.node) && register_placeholder(file, fd) == 0 &&
        add_to_set(&watched.set_fd, fd, file->holders.cookie) == 0)
        watch(file);
}

void holders_after_close(void)
{
    if (watched.has_new && watched.count <= CHECK_AT_CLOSE_MAX)
        holders_check();
}

/* The kernel reports the ready ones in turn, so a batch with nothing new ends the round. */
static void mark_held(void)
{
    for (bool found_new = true; found_new;) {
        struct epoll_event events[BATCH];
        const int count = REAL(epoll_wait)(watched.set_fd, events, BATCH, 0);
        found_new = false;
        for (int i = 0; i < count; i++) {
            TABLE_EACH_MATCH (node, &watched.by_cookie, (uint32_t)events[i].data.u64) {
                struct file *file = CONTAINER_OF(node, struct file, holders.table_node);
                found_new |= !file->holders.is_held && count == BATCH;
                file->holders.is_held |= file->holders.cookie == events[i].data.u64;
            }
        }
    }
}

bool holders_check(void)
{
    watched.has_new = false;
    if (!watched.count)
        return false;
    mark_held();
    LIST_EACH (node, &watched.files) {
        struct file *file = CONTAINER_OF(node, struct file, holders.node);
        const bool is_held = file->holders.is_held;
        file->holders.is_held = false;
        if (is_held)
            continue;
        list_remove(node);
        table_remove(&watched.by_cookie, &file->holders.table_node);
        watched.count--;
        (watched.on_release ? watched.on_release : file_release)(file);
    }
    if (!watched.count)
        loop_cancel_timer(process_loop, &watched.timer);
    return watched.count > 0;
}

void holders_take_over(void (*on_release)(struct file *file))
{
    watched.on_release = on_release;
}

void holders_forget(void)
{
    watched.set_fd = -1;
    watched.all_fd = -1;
    watched.by_cookie = (struct table){0};
    watched.count = 0;
    watched.timer = (struct timer){0};
    list_init(&watched.files);
}
