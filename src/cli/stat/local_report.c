#include "cli/stat/local_report.h"

#include <dirent.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "config/address.h"
#include "stat/proc_path.h"
#include "wire/prefix.h"

#define REASON_PROGRAM CONNECTION_STATE_COUNT
#define SOCKET_LINK "socket:["

/* docs/monitoring.md lists the names, which scripts rely on. */
const struct local_reason local_reasons[LOCAL_REASON_COUNT] = {
    [CONNECTION_NEW] = {"new", "it has carried too little traffic so far"},
    [CONNECTION_ACCELERATED] = {"accelerated", ""},
    [CONNECTION_NEGOTIATING] = {"negotiating", "it waits for the peer's next read or write"},
    [CONNECTION_PEER_PLAIN] = {"peer", "the peer is not under sheaf exec, or has its own reason"},
    [CONNECTION_PEER_VERSION] = {"peer_version", "the peer runs another version of Sheaf"},
    [CONNECTION_SHARED] = {"shared", "several processes or descriptors hold the socket"},
    [CONNECTION_EPOLL] = {"epoll", "it is in several epoll sets, or in a nested one"},
    [CONNECTION_IDLE] = {"idle", "it was seldom used, beside many others"},
    [CONNECTION_NO_RESOURCES] = {"resources", "descriptors or memory ran short"},
    [CONNECTION_REMOTE] = {"remote", "the peer is not in this network namespace"},
    [CONNECTION_CLOSING] = {"closing", "one end has shut it down"},
    [CONNECTION_HANDED_OVER] = {"handed_over", "a program without the library has had the socket"},
    [CONNECTION_RELAYED] = {"relayed",
                            "it changed hands with bytes unread; sheaf-relay carries it"},
    [CONNECTION_BYPASSED] = {"bypassed", "it is stdin or stdout, or stdio, splice or AIO uses it"},
    [CONNECTION_OPTION] = {"option", "a socket option or a flag needs the kernel"},
    [CONNECTION_CONFINED] = {"confined", "the program entered seccomp, Landlock or a namespace"},
    [CONNECTION_NO_SOCK_DIAG] = {"no_sock_diag", "the program may not use AF_NETLINK or AF_UNIX"},
    [REASON_PROGRAM] = {"program", "its program does not use the library"},
};

static int order_of(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

static int by_endpoints(const void *first, const void *second)
{
    const struct kernel_socket *a = first;
    const struct kernel_socket *b = second;
    const int order = memcmp(&a->local, &b->local, sizeof a->local);
    return order ? order : memcmp(&a->remote, &b->remote, sizeof a->remote);
}

static int by_program(const void *first, const void *second)
{
    const struct local_connection *a = first;
    const struct local_connection *b = second;
    return a->program == b->program ? a->fd - b->fd : a->program->pid - b->program->pid;
}

static int by_inode(const void *first, const void *second)
{
    return order_of(((const struct local_connection *)first)->socket.inode,
                    ((const struct local_connection *)second)->socket.inode);
}

static int by_inode_and_program(const void *first, const void *second)
{
    const int order = by_inode(first, second);
    return order ? order : by_program(first, second);
}

static void sort(struct stat_list *list, size_t size, int (*compare)(const void *, const void *))
{
    if (list->count > 0)
        qsort(list->items, list->count, size, compare);
}

static enum connection_state recorded_state(const struct local_connection *connection)
{
    char name[32];
    snprintf(name, sizeof name, "fdinfo/%d", connection->fd);
    enum connection_state state = connection->program->unmarked_state;
    FILE *file = fopen(proc_path(connection->program->pid, name).text, "re");
    if (!file)
        return state;
    for (char line[256]; fgets(line, sizeof line, file);)
        connection_state_parse(line, &state);
    fclose(file);
    return state;
}

/*
 * Appends a connection for each socket of any kind, without its endpoints. The state is read at
 * once, since a busy server soon has another socket under that number.
 */
static bool list_descriptors(const struct local_program *program, struct stat_list *held)
{
    DIR *folder = opendir(proc_path(program->pid, "fd").text);
    if (!folder)
        return true;
    bool fits = true;
    for (const struct dirent *entry; fits && (entry = readdir(folder));) {
        char target[32] = "";
        if (readlinkat(dirfd(folder), entry->d_name, target, sizeof target - 1) < 0 ||
            strncmp(target, SOCKET_LINK, strlen(SOCKET_LINK)) != 0)
            continue;
        struct local_connection connection = {
            .socket.inode = strtoull(target + strlen(SOCKET_LINK), NULL, 10),
            .program = program,
            .fd = (int)strtol(entry->d_name, NULL, 10),
        };
        connection.reason = recorded_state(&connection);
        fits = stat_list_append(held, &connection, sizeof connection);
    }
    closedir(folder);
    return fits;
}

static void keep_first_holders(struct stat_list *held)
{
    struct local_connection *all = held->items;
    sort(held, sizeof *all, by_inode_and_program);
    size_t kept = 0;
    for (size_t i = 0; i < held->count; i++) {
        if (kept == 0 || all[i].socket.inode != all[kept - 1].socket.inode)
            all[kept++] = all[i];
    }
    held->count = kept;
}

static bool read_table(pid_t pid, const char *name, struct stat_list *table)
{
    FILE *file = fopen(proc_path(pid, name).text, "re");
    if (!file)
        return true;
    bool fits = true;
    struct kernel_socket socket;
    for (char line[512]; fits && fgets(line, sizeof line, file);) {
        if (kernel_socket_parse(line, &socket) && socket.tcp_state != TCP_LISTEN)
            fits = stat_list_append(table, &socket, sizeof socket);
    }
    fclose(file);
    return fits;
}

/* A local peer may be missing from the table too, if it came or went while that was read. */
static bool is_remote(const struct kernel_socket *socket, const struct stat_list *table)
{
    const struct ip_address address = address_to_ip(&socket->remote.address);
    const struct kernel_socket peer = {.local = socket->remote, .remote = socket->local};
    return !ip_is_loopback(&address) &&
           !address_equal(&socket->local.address, &socket->remote.address) &&
           !bsearch(&peer, table->items, table->count, sizeof peer, by_endpoints);
}

/* The library judges a connection only once it is busy, but the table can tell some things now. */
static unsigned reason_of(const struct local_connection *connection, const struct stat_list *table)
{
    const struct kernel_socket *socket = &connection->socket;
    if (connection->program->obstacle)
        return REASON_PROGRAM;
    if (connection->reason != CONNECTION_NEW || socket->tcp_state == TCP_SYN_SENT)
        return connection->reason;
    if (socket->tcp_state != TCP_ESTABLISHED)
        return CONNECTION_CLOSING;
    return is_remote(socket, table) ? CONNECTION_REMOTE : CONNECTION_NEW;
}

/* Adds those of the `held` sockets that are TCP connections in the network namespace of `pid`. */
static bool add_connections(struct local_report *report, pid_t pid, const struct stat_list *held)
{
    struct stat_list table = {0};
    bool fits = read_table(pid, "net/tcp", &table) && read_table(pid, "net/tcp6", &table);
    const struct kernel_socket *sockets = table.items;
    sort(&table, sizeof *sockets, by_endpoints);
    for (size_t i = 0; fits && i < table.count; i++) {
        /* The kernel may list a socket twice while others come and go. */
        if (i > 0 && sockets[i].inode == sockets[i - 1].inode)
            continue;
        struct local_connection connection = {.socket = sockets[i]};
        const struct local_connection *holder =
            bsearch(&connection, held->items, held->count, sizeof connection, by_inode);
        if (!holder)
            continue;
        connection = *holder;
        connection.socket = sockets[i];
        connection.reason = reason_of(&connection, &table);
        report->counts[connection.reason]++;
        fits = stat_list_append(&report->connections, &connection, sizeof connection);
    }
    free(table.items);
    return fits;
}

static bool contains(const struct stat_list *inodes, ino_t inode)
{
    for (size_t i = 0; i < inodes->count; i++) {
        if (((const ino_t *)inodes->items)[i] == inode)
            return true;
    }
    return false;
}

bool local_report_fill(struct local_report *report)
{
    const struct local_program *programs = report->programs.list.items;
    const size_t count = report->programs.list.count;
    struct stat_list held = {0};
    struct stat_list networks = {0};
    report->connections.count = 0;
    memset(report->counts, 0, sizeof report->counts);
    bool fits = true;
    for (size_t i = 0; fits && i < count; i++)
        fits = list_descriptors(&programs[i], &held);
    keep_first_holders(&held);
    for (size_t i = 0; fits && held.count > 0 && i < count; i++) {
        struct stat network;
        if (stat(proc_path(programs[i].pid, "ns/net").text, &network) == 0 &&
            !contains(&networks, network.st_ino))
            fits = stat_list_append(&networks, &network.st_ino, sizeof network.st_ino) &&
                   add_connections(report, programs[i].pid, &held);
    }
    sort(&report->connections, sizeof(struct local_connection), by_program);
    free(held.items);
    free(networks.items);
    return fits;
}

void local_report_release(struct local_report *report)
{
    free(report->programs.list.items);
    free(report->connections.items);
}
