#include "forward/port_groups.h"

#include "api/switch.h"

/* A thread is worth having for this part of the busiest group's load. */
#define LOAD_PERCENT_MIN 15

static struct datapath *datapath_of(struct list_node *node)
{
    return CONTAINER_OF(node, struct datapath, node);
}

/* The groups are a union-find forest. A port that is in no sample has no parent. */
static struct switch_port *leader_of(struct switch_port *port)
{
    if (!port->group.parent)
        port->group.parent = port;
    while (port->group.parent != port)
        port = port->group.parent = port->group.parent->group.parent;
    return port;
}

static void join(struct switch_port *one, struct switch_port *other)
{
    struct switch_port *leader = leader_of(one);
    leader_of(other)->group.parent = leader;
}

/*
 * While workers forward most batches, the stack's own datapath sees just the frames that cross
 * between them, however rare those are. Its samples then do not count.
 */
static void join_sampled_ports(struct packet_forwarder *forwarder)
{
    uint64_t batches = 0;
    LIST_EACH (node, &forwarder->datapaths)
        batches += datapath_of(node)->batches;
    const bool uses_own = forwarder->datapath.batches >= batches / 2;
    LIST_EACH (node, &forwarder->datapaths) {
        struct datapath *datapath = datapath_of(node);
        const bool counts = uses_own == (datapath == &forwarder->datapath);
        for (size_t i = 0; counts && i < MIN(datapath->batches, FLOW_SAMPLES); i++)
            join(datapath->samples[i].from, datapath->samples[i].to->switch_port);
        datapath->batches = 0;
    }
}

unsigned port_groups_find(struct packet_forwarder *forwarder)
{
    struct switch_port *captured = NULL;
    uint64_t total = 0;
    uint64_t highest = 1;
    bool can_lend = true;
    LIST_EACH (node, &forwarder->ports) {
        struct port_group *group = &switch_port_of(node)->group;
        *group = (struct port_group){.load_before = group->load_before};
    }
    join_sampled_ports(forwarder);
    /* Captures may share a file, and use the event loop, so they all stay on the first thread. */
    LIST_EACH (node, &forwarder->ports) {
        struct switch_port *port = switch_port_of(node);
        if (port->group.parent && port->link->capture)
            join(captured = captured ? captured : port, port);
    }
    LIST_EACH (node, &forwarder->ports) {
        struct switch_port *port = switch_port_of(node);
        const uint64_t load = switch_load(port->link->received) - port->group.load_before;
        port->group.load_before += load;
        if (!port->group.parent)
            continue;
        struct port_group *group = &leader_of(port)->group;
        group->load += load;
        group->has_capture |= port->link->capture != NULL;
        total += load;
        highest = MAX(highest, group->load);
        can_lend &= link_is_lendable(port->link);
    }
    const uint64_t threads = (total * 100 / highest + 100 - LOAD_PERCENT_MIN) / 100;
    return can_lend ? (unsigned)MIN(MAX(threads, 1), SWITCH_THREADS_MAX) : 1;
}

/* The group with captures, and then the busiest. */
static struct port_group *next_to_assign(struct packet_forwarder *forwarder)
{
    struct port_group *next = NULL;
    LIST_EACH (node, &forwarder->ports) {
        struct switch_port *port = switch_port_of(node);
        if (port->group.parent != port || port->group.thread)
            continue;
        if (port->group.has_capture)
            return &port->group;
        if (!next || port->group.load > next->load)
            next = &port->group;
    }
    return next;
}

void port_groups_assign(struct packet_forwarder *forwarder, unsigned thread_count)
{
    uint64_t loads[SWITCH_THREADS_MAX] = {0};
    for (struct port_group *group; (group = next_to_assign(forwarder));) {
        unsigned lightest = 0;
        for (unsigned thread = 1; thread < thread_count; thread++)
            lightest = loads[thread] < loads[lightest] ? thread : lightest;
        loads[lightest] += group->load;
        group->thread = lightest + 1;
    }
    LIST_EACH (node, &forwarder->ports) {
        struct switch_port *port = switch_port_of(node);
        if (port->group.parent)
            port->group.thread = leader_of(port)->group.thread;
    }
}
