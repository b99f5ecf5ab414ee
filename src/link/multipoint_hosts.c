/* Records which port of a multipoint link each host is on, and settles who gets an address. */
#include "link/multipoint.h"

#include "wire/ethernet.h"

/* A peer that was killed and restarted may ask for its address before its old socket has closed. */
#define CONTEST_TIME (250 * MILLISECOND)
#define CONTEST_CHECK_INTERVAL (2 * MILLISECOND)

#define HASH_TAG 0x6d756c7469706f69 /* sets these hashes apart from other uses of the secret */

/* One IP address. A peer with several has one of these for each. */
struct host {
    struct table_node by_address;
    struct table_node by_mac;
    struct list_node node;
    struct multipoint_port *port; /* NULL while it is awaited */
    struct ip_address address;
    struct mac_address mac; /* zeros until it is known */
};

static struct host *host_of(struct list_node *node)
{
    return CONTAINER_OF(node, struct host, node);
}

static struct runtime *runtime_of(const struct multipoint *multipoint)
{
    return multipoint->link.pool->runtime;
}

/* ---- The tables ---- */

static uint32_t hash_of(const struct multipoint *multipoint, const void *key, size_t size)
{
    uint64_t words[3] = {HASH_TAG};
    memcpy(&words[1], key, size);
    return (uint32_t)hash_words(&runtime_of(multipoint)->secret, words, ARRAY_LENGTH(words));
}

static struct host *find_host(const struct multipoint *multipoint, const struct ip_address *address)
{
    const uint32_t hash = hash_of(multipoint, address, sizeof *address);
    TABLE_EACH_MATCH (entry, &multipoint->by_address, hash) {
        struct host *host = CONTAINER_OF(entry, struct host, by_address);
        if (ip_equal(&host->address, address))
            return host;
    }
    return NULL;
}

struct multipoint_port *multipoint_find(const struct multipoint *multipoint,
                                        const struct ip_address *address)
{
    const struct host *host = find_host(multipoint, address);
    return host ? host->port : NULL;
}

struct multipoint_port *multipoint_find_mac(const struct multipoint *multipoint,
                                            const struct mac_address *mac)
{
    TABLE_EACH_MATCH (entry, &multipoint->by_mac, hash_of(multipoint, mac, sizeof *mac)) {
        const struct host *host = CONTAINER_OF(entry, struct host, by_mac);
        if (host->port && mac_equal(&host->mac, mac))
            return host->port;
    }
    return NULL;
}

static void set_mac(struct multipoint *multipoint, struct host *host, const struct mac_address *mac)
{
    if (!mac_is_zero(&host->mac))
        table_remove(&multipoint->by_mac, &host->by_mac);
    host->mac = *mac;
    if (!mac_is_zero(mac))
        table_insert(&multipoint->by_mac, &host->by_mac, hash_of(multipoint, mac, sizeof *mac));
}

static void leave_port(struct host *host)
{
    list_remove(&host->node);
    if (!host->port)
        return;
    host->port->host_count--;
    host->port->latest_source = (struct ip_address){0};
    host->port = NULL;
}

static void remove_host(struct multipoint *multipoint, struct host *host)
{
    leave_port(host);
    set_mac(multipoint, host, &(struct mac_address){0});
    table_remove(&multipoint->by_address, &host->by_address);
    memory_release(&runtime_of(multipoint)->memory, host, sizeof *host);
}

static void report(const struct multipoint *multipoint, const struct ip_address *address,
                   enum peer_status_kind kind)
{
    const struct link_queue *link = &multipoint->link;
    if (link->upcalls)
        link->upcalls->host_changed(link->upper, kind, address);
}

static void remove_and_report(struct multipoint *multipoint, struct host *host,
                              enum peer_status_kind kind)
{
    const struct ip_address address = host->address;
    remove_host(multipoint, host);
    report(multipoint, &address, kind);
}

static bool add_host(struct multipoint_port *port, const struct ip_address *address,
                     const struct mac_address *mac)
{
    struct multipoint *multipoint = port->multipoint;
    if (port->host_count == PORT_ADDRESSES_MAX)
        remove_and_report(multipoint, host_of(list_first(&port->hosts)), PEER_STATUS_MOVED);
    struct host *host = memory_allocate(&runtime_of(multipoint)->memory, sizeof *host);
    if (!host)
        return false;
    host->port = port;
    host->address = *address;
    set_mac(multipoint, host, mac);
    table_insert(&multipoint->by_address, &host->by_address,
                 hash_of(multipoint, address, sizeof *address));
    list_append(&port->hosts, &host->node);
    port->host_count++;
    return true;
}

/* ---- Claims ---- */

static bool is_other(const struct multipoint_port *holder, const struct multipoint_port *port)
{
    return holder && holder != port;
}

static void end_contest(struct multipoint_port *port)
{
    timer_cancel(&runtime_of(port->multipoint)->timers, &port->contest_timer);
    port->link->is_held = false;
    link_wake(port->link);
}

static void refuse(struct multipoint_port *port, enum multipoint_refusal why)
{
    struct multipoint_owner *owner = port->multipoint->owner;
    runtime_of(port->multipoint)->counters.events[EVENT_ADDRESS_CONFLICTS]++;
    owner->calls->refuse(owner, port->link, why, &port->contested);
}

static bool claim(struct multipoint_port *port, const struct ip_address *address,
                  const struct mac_address *mac, bool is_ours);

static void check_contest(struct timer *timer)
{
    struct multipoint_port *port = CONTAINER_OF(timer, struct multipoint_port, contest_timer);
    struct multipoint *multipoint = port->multipoint;
    struct runtime *runtime = runtime_of(multipoint);
    const bool address_is_taken = is_other(multipoint_find(multipoint, &port->contested), port);
    const bool is_taken =
        address_is_taken || is_other(multipoint_find_mac(multipoint, &port->contested_mac), port);
    if ((is_taken || port->contests_ours) && runtime->now < port->contest_ends) {
        timer_arm(&runtime->timers, timer, runtime->now + CONTEST_CHECK_INTERVAL);
        return;
    }
    end_contest(port);
    if (port->contests_ours)
        refuse(port, PORT_OUR_ADDRESS);
    else if (is_taken)
        refuse(port, address_is_taken ? PORT_ADDRESS_TAKEN : PORT_MAC_TAKEN);
    else
        (void)claim(port, &port->contested, &port->contested_mac, false);
}

/* The wait also keeps a peer that reconnects after each refusal from doing so without a pause. */
static void begin_contest(struct multipoint_port *port, const struct ip_address *address,
                          const struct mac_address *mac, bool is_ours)
{
    struct runtime *runtime = runtime_of(port->multipoint);
    port->contested = *address;
    port->contested_mac = *mac;
    port->contests_ours = is_ours;
    port->contest_ends = runtime->now + CONTEST_TIME;
    port->contest_timer.fire = check_contest;
    timer_arm(&runtime->timers, &port->contest_timer, runtime->now + CONTEST_CHECK_INTERVAL);
    port->link->is_held = true;
    port->link->stop_polling = true;
}

static bool claim(struct multipoint_port *port, const struct ip_address *address,
                  const struct mac_address *mac, bool is_ours)
{
    struct multipoint *multipoint = port->multipoint;
    struct host *host = find_host(multipoint, address);
    if (!port->is_up || port->link->is_held)
        return false;
    if (is_ours || (host && is_other(host->port, port)) ||
        is_other(multipoint_find_mac(multipoint, mac), port)) {
        /* The other hosts behind a switch are not to blame, and we defend our own addresses. */
        if (!port->is_switch)
            begin_contest(port, address, mac, is_ours);
        else if (!is_ours)
            runtime_of(multipoint)->counters.events[EVENT_ADDRESS_CONFLICTS]++;
        return port->is_switch && is_ours;
    }
    if (host && host->port) {
        list_remove(&host->node);
        list_append(&port->hosts, &host->node);
        if (!mac_is_zero(mac))
            set_mac(multipoint, host, mac);
        return true;
    }
    /* A host that was awaited behind a switch has come back, or another has taken its place. */
    if (host)
        remove_and_report(multipoint, host, port->is_switch ? PEER_STATUS_MOVED : PEER_STATUS_GONE);
    if (!add_host(port, address, mac))
        return false;
    report(multipoint, address, PEER_STATUS_RESUMED); /* paths to it can now take this port */
    return true;
}

bool multipoint_claim(struct multipoint *multipoint, const struct ip_address *address,
                      const struct mac_address *mac, bool is_ours)
{
    const bool is_granted = claim(multipoint->receiving, address, mac, is_ours);
    multipoint->is_frame_spent = !is_granted;
    return is_granted;
}

bool multipoint_accepts_source(struct multipoint *multipoint, const struct ip_address *source)
{
    struct multipoint_port *port = multipoint->receiving;
    if (ip_equal(source, &port->latest_source))
        return true;
    const struct multipoint_port *holder = multipoint_find(multipoint, source);
    if (holder == port)
        port->latest_source = *source;
    return !is_other(holder, port);
}

void multipoint_take_status(struct multipoint *multipoint, enum peer_status_kind kind,
                            const struct ip_address *address)
{
    struct host *host = find_host(multipoint, address);
    multipoint->is_frame_spent = true;
    if (host && host->port != multipoint->receiving)
        return;
    if (host && kind == PEER_STATUS_GONE)
        remove_host(multipoint, host);
    report(multipoint, address, kind);
}

const struct ip_address *multipoint_port_address(const struct multipoint_port *port)
{
    const struct ip_address *found = NULL;
    LIST_EACH (node, &port->hosts) {
        const struct ip_address *address = &host_of(node)->address;
        if (!ip_is_link_local(address) && (!found || (ip_is_v4(address) && !ip_is_v4(found))))
            found = address;
    }
    return found;
}

/* ---- Hosts that pause or leave ---- */

void hosts_report(const struct multipoint *multipoint, const struct list *hosts,
                  enum peer_status_kind kind)
{
    LIST_EACH (node, hosts)
        report(multipoint, &host_of(node)->address, kind);
}

static void give_up_awaited(struct timer *timer)
{
    struct multipoint *multipoint = CONTAINER_OF(timer, struct multipoint, awaited_timer);
    LIST_EACH (node, &multipoint->awaited)
        remove_and_report(multipoint, host_of(node), PEER_STATUS_GONE);
}

void hosts_lose_port(struct multipoint_port *port)
{
    struct multipoint *multipoint = port->multipoint;
    struct runtime *runtime = runtime_of(multipoint);
    end_contest(port);
    if (port->is_switch && port->host_count > 0) {
        multipoint->awaited_timer.fire = give_up_awaited;
        timer_arm(&runtime->timers, &multipoint->awaited_timer, runtime->now + SWITCH_RESTART_WAIT);
    }
    LIST_EACH (node, &port->hosts) {
        if (port->is_switch) {
            leave_port(host_of(node));
            list_append(&multipoint->awaited, node);
        } else {
            remove_and_report(multipoint, host_of(node), PEER_STATUS_GONE);
        }
    }
}

void hosts_clear_awaited(struct multipoint *multipoint)
{
    timer_cancel(&runtime_of(multipoint)->timers, &multipoint->awaited_timer);
    LIST_EACH (node, &multipoint->awaited)
        remove_host(multipoint, host_of(node));
}
