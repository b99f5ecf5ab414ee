/*
 * Multicast Listener Discovery (MLDv2, falling back to version 1) reports the solicited-node groups
 * that neighbour discovery needs, for switches that snoop.
 */
#include "wire/mld.h"
#include "net/nd.h"
#include "net/output.h"

#define RECORDS_MAX 8 /* in one report, so that it fits inline storage */
#define VERSION_1_MEMORY (260 * SECOND)

bool mld_is_listening(const struct interface *interface, const struct ip_address *group)
{
    const struct ip_address all_nodes = ipv6_link_group(GROUP_ALL_NODES);
    LIST_EACH (node, &interface->locals[true]) {
        const struct ip_address joined = ipv6_solicited_node(&local_of(node)->address);
        if (ip_equal(&joined, group) && local_of(node)->state != LOCAL_DUPLICATE)
            return true;
    }
    const struct ip_address all_routers = ipv6_link_group(GROUP_ALL_ROUTERS);
    /* A gateway learns its hosts' addresses from their duplicate address detection. */
    if (interface->router_handler && ipv6_is_solicited_node(group))
        return true;
    return ip_equal(group, &all_nodes) ||
           (interface_is_router(interface) && ip_equal(group, &all_routers));
}

static void send_report(struct interface *interface, const struct ip_address *destination,
                        const uint8_t *bytes, size_t length)
{
    const struct local_address *local =
        interface_select_source(interface, destination, destination);
    struct ip_address source = {0};
    if (local && ip_is_link_local(&local->address) && local->state == LOCAL_CONFIRMED)
        source = local->address;
    output_on_link(interface, &source, destination, bytes, length, MLD_HOP_LIMIT);
}

static void report(struct interface *interface, enum mld_record record,
                   const struct ip_address *groups, size_t count)
{
    const struct ip_address routers = ipv6_link_group(GROUP_MLD_ROUTERS);
    uint8_t bytes[ICMP_HEADER_SIZE + RECORDS_MAX * MLD2_RECORD_SIZE];
    if (interface->net->runtime->now < interface->mld1_until) {
        const struct ip_address all_routers = ipv6_link_group(GROUP_ALL_ROUTERS);
        for (size_t i = 0; i < count; i++)
            send_report(interface, record == MLD_STOPS_LISTENING ? &all_routers : &groups[i], bytes,
                        mld1_report_emit(record, &groups[i], bytes));
        return;
    }
    for (size_t i = 0; i < count; i += RECORDS_MAX) {
        const size_t size =
            mld2_report_emit(record, groups + i, MIN(RECORDS_MAX, count - i), bytes);
        send_report(interface, &routers, bytes, size);
    }
}

void mld_join(const struct local_address *local)
{
    const struct ip_address group = ipv6_solicited_node(&local->address);
    report(local->interface, MLD_STARTS_LISTENING, &group, 1);
}

void mld_leave(struct interface *interface, const struct ip_address *address)
{
    const struct ip_address group = ipv6_solicited_node(address);
    if (interface_has_neighbours(interface, true) && !mld_is_listening(interface, &group))
        report(interface, MLD_STOPS_LISTENING, &group, 1);
}

/* There are few groups, so one answer names them all, whatever the queries asked. */
static void answer_queries(struct timer *timer)
{
    struct interface *interface = CONTAINER_OF(timer, struct interface, mld_timer);
    struct ip_address groups[LOCAL_ADDRESSES_MAX];
    size_t count = 0;
    if (!interface->link->device->up)
        return;
    LIST_EACH (node, &interface->locals[true]) {
        groups[count] = ipv6_solicited_node(&local_of(node)->address);
        size_t first = 0;
        while (!ip_equal(&groups[first], &groups[count]))
            first++;
        if (first == count && local_of(node)->state != LOCAL_DUPLICATE)
            count++;
    }
    report(interface, MLD_IS_LISTENING, groups, count);
}

bool mld_input(const struct inbound *inbound, const uint8_t *bytes, size_t length)
{
    struct interface *interface = inbound->ip_info.interface;
    struct runtime *runtime = interface->net->runtime;
    struct mld_query query;
    if (!ip_is_link_local(&inbound->ip_info.source) || inbound->hop_limit != MLD_HOP_LIMIT ||
        !inbound->router_alert || !mld_query_parse(bytes, length, &query))
        return false;
    if (query.is_version_1)
        interface->mld1_until = runtime->now + VERSION_1_MEMORY;
    if (!ip_is_unspecified(&query.group) &&
        !(ipv6_is_solicited_node(&query.group) && mld_is_listening(interface, &query.group)))
        return true;
    const uint64_t due =
        runtime->now + runtime_random(runtime) % (query.response_milliseconds * MILLISECOND + 1);
    interface->mld_timer.fire = answer_queries;
    if (!timer_is_armed(&interface->mld_timer) || due < interface->mld_timer.deadline)
        timer_arm(&runtime->timers, &interface->mld_timer, due);
    return true;
}
