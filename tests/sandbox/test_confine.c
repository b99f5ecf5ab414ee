/* What a confined process can and cannot do. Each trial is a child, and uses only its own files. */
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <pthread.h>
#include <seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/util.h"
#include "sandbox/confine.h"
#include "support/check.h"

#define SUCCEEDED 0
#define ENDED 1
#define DENIED 2

static char path[] = "/tmp/sheaf-confine-XXXXXX";
static char said[512];
static bool hides_landlock;
static bool starts_threads;

static long read_file(void)
{
    return open(path, O_RDONLY);
}

static long list_folder(void)
{
    return open("/tmp", O_RDONLY | O_DIRECTORY);
}

static long remove_file(void)
{
    return unlink(path);
}

static long write_file(void)
{
    return open(path, O_WRONLY);
}

static long empty_file(void)
{
    return open(path, O_RDONLY | O_TRUNC);
}

static long run_program(void)
{
    return execl(path, path, NULL);
}

static long make_code(void)
{
    return (long)mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static long send_signal(void)
{
    return kill(getpid(), 0);
}

static long have_signals_sent(void)
{
    return fcntl(STDERR_FILENO, F_SETOWN, getpid());
}

static long control_terminal(void)
{
    struct winsize size = {0};
    return ioctl(STDERR_FILENO, TIOCSWINSZ, &size);
}

static long change_limit(void)
{
    return setrlimit(RLIMIT_CORE, &(struct rlimit){0});
}

static long tcp_socket(void)
{
    return socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
}

static long unix_socket(void)
{
    return socket(AF_UNIX, SOCK_STREAM, 0);
}

static long netlink_socket(void)
{
    return socket(AF_NETLINK, SOCK_DGRAM, 0);
}

static long raw_socket(void)
{
    return socket(AF_INET, SOCK_RAW, IPPROTO_ICMP);
}

static long make_process(void)
{
    return fork();
}

static void *read_file_on_thread(void *error)
{
    *(int *)error = read_file() < 0 ? errno : 0;
    return NULL;
}

static long read_file_from_thread(void)
{
    pthread_t thread;
    int error = ENOSYS;
    if (pthread_create(&thread, NULL, read_file_on_thread, &error) == 0)
        pthread_join(thread, NULL);
    errno = error;
    return error ? -1 : 0;
}

static bool hide_landlock(void)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    return !seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SYS_landlock_create_ruleset, 0) &&
           !seccomp_load(filter);
}

static int try_confined(long (*action)(void), bool dials)
{
    int ends[2];
    int status = 0;
    assert_int_equal(pipe(ends), 0);
    const pid_t child = fork();
    if (child == 0) {
        struct sheaf_error error;
        dup2(ends[1], STDERR_FILENO);
        if ((hides_landlock && !hide_landlock()) ||
            confine(
                &(struct confinement){.connects_stream = dials, .starts_threads = starts_threads},
                &error) < 0)
            _exit(EXIT_FAILURE + DENIED);
        if (action() != -1)
            _exit(SUCCEEDED);
        _exit(errno == EACCES ? DENIED : errno + DENIED);
    }
    close(ends[1]);
    assert_int_equal(waitpid(child, &status, 0), child);
    memset(said, 0, sizeof said);
    assert_true(read(ends[0], said, sizeof said - 1) >= 0);
    close(ends[0]);
    assert_true(WIFEXITED(status));
    return WEXITSTATUS(status);
}

static void files_are_denied(void **state)
{
    (void)state;
    /* A sanitizer's build leaves reading to Landlock. */
    for (int hidden = !CONFINE_SPARES_SANITIZER; hidden >= 0; hidden--) {
        hides_landlock = hidden;
        assert_int_equal(try_confined(read_file, false), DENIED);
        assert_int_equal(try_confined(list_folder, false), DENIED);
        assert_int_equal(try_confined(remove_file, false), DENIED);
    }
    assert_int_equal(access(path, R_OK), 0);
}

static void a_forbidden_call_ends_the_process_and_is_named(void **state)
{
    static const struct {
        long (*action)(void);
        const char *name;
    } trials[] = {
        {write_file, "call open"},        {empty_file, "call open"},
        {run_program, "call execve"},     {make_code, "call mmap"},
        {send_signal, "call kill"},       {have_signals_sent, "call fcntl"},
        {control_terminal, "call ioctl"}, {change_limit, "limit"},
        {unix_socket, "call socket"},     {netlink_socket, "call socket"},
        {raw_socket, "call socket"},
    };
    (void)state;
    for (size_t i = 0; i < ARRAY_LENGTH(trials); i++) {
        assert_int_equal(try_confined(trials[i].action, false), ENDED);
        assert_non_null(strstr(said, trials[i].name));
    }
}

static void needed_sockets_are_allowed(void **state)
{
    (void)state;
    assert_int_equal(try_confined(tcp_socket, false), SUCCEEDED);
    assert_int_equal(try_confined(unix_socket, true), SUCCEEDED);
}

static void a_thread_is_as_confined_and_a_process_stays_forbidden(void **state)
{
    (void)state;
    starts_threads = true;
    assert_int_equal(try_confined(read_file_from_thread, false), DENIED);
    /* A sanitizer's build needs clone() for itself. */
    if (!CONFINE_SPARES_SANITIZER)
        assert_int_equal(try_confined(make_process, false), ENDED);
    starts_threads = false;
}

static int make_file(void **state)
{
    (void)state;
    return close(mkstemp(path));
}

static int delete_file(void **state)
{
    (void)state;
    return unlink(path);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(files_are_denied),
        cmocka_unit_test(a_forbidden_call_ends_the_process_and_is_named),
        cmocka_unit_test(needed_sockets_are_allowed),
        cmocka_unit_test(a_thread_is_as_confined_and_a_process_stays_forbidden),
    };
    return cmocka_run_group_tests(tests, make_file, delete_file);
}
