/* Tests a listening ring with several clients: whose memory each sees, and what idle ones cost. */
#include "support/packet_script.h"

#include <sheaf/host.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "api/multipoint.h"
#include "api/stack.h"
#include "drivers/netif/netif.h"
#include "net/route.h"
#include "stack/internal.h"

#define CLIENTS 20
#define PORT 7000
#define LENGTH (200 * KIB)
#define SEARCHED (4 * MIB)
#define TIMEOUT (60 * SECOND)

#define RUN_UNTIL(condition) \
    while (!(condition))     \
    turn()

struct end {
    struct sheaf_stack *stack;
    struct sheaf_link *link;
    struct sheaf_socket *socket;
    struct sheaf_socket *accepted; /* the server's end of a client's connection */
};

static char folder[sizeof "/tmp/sheaf-test-XXXXXX"];
static struct sheaf_loop *loop;
static uint64_t give_up;
static struct end server;
static struct end clients[CLIENTS];

static void turn(void)
{
    assert_true(sheaf_now() < give_up);
    assert_true(sheaf_loop_run(loop, sheaf_now() + MILLISECOND) >= 0);
}

static struct sheaf_endpoint endpoint_of(size_t host)
{
    char text[SHEAF_ADDRESS_TEXT_SIZE];
    struct sheaf_endpoint endpoint = {.port = PORT};
    snprintf(text, sizeof text, "10.0.0.%zu", host);
    assert_int_equal(sheaf_address_parse(text, &endpoint.address), 0);
    return endpoint;
}

static struct end open_end(size_t host, const char *options)
{
    const struct sheaf_stack_options audited = {.size = sizeof audited,
                                                .flags = SHEAF_STACK_SELF_CHECK};
    struct end end = {0};
    char spec[200];
    snprintf(spec, sizeof spec, "ring:%s/link,addr=10.0.0.%zu/24%s", folder, host, options);
    assert_int_equal(sheaf_loop_new_stack(loop, &audited, &end.stack), 0);
    assert_int_equal(sheaf_link_open(end.stack, spec, &end.link, NULL), 0);
    assert_int_equal(sheaf_socket_new(end.stack, SHEAF_TCP, &end.socket), 0);
    return end;
}

static struct end *connect_client(size_t number)
{
    struct end *client = &clients[number];
    const struct sheaf_endpoint to = endpoint_of(1);
    *client = open_end(number + 2, "");
    assert_int_equal(sheaf_connect(client->socket, &to), 0);
    RUN_UNTIL(sheaf_accept(server.socket, &client->accepted) == 0);
    return client;
}

static int set_up(void **state)
{
    (void)state;
    strcpy(folder, "/tmp/sheaf-test-XXXXXX");
    assert_non_null(mkdtemp(folder));
    assert_int_equal(sheaf_loop_new(&loop), 0);
    give_up = sheaf_now() + TIMEOUT;
    server = open_end(1, ",listen");
    assert_int_equal(sheaf_bind(server.socket, &(struct sheaf_endpoint){.port = PORT}), 0);
    assert_int_equal(sheaf_listen(server.socket, CLIENTS), 0);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    assert_null(sheaf_stack_fault(server.stack));
    sheaf_loop_free(loop);
    return rmdir(folder);
}

static uint64_t server_count(const char *name)
{
    uint64_t value = 0;
    for (size_t i = 0; strcmp(sheaf_stack_counter(server.stack, i, &value), name) != 0;)
        i++;
    return value;
}

static void note_completion(const struct sheaf_completion *completion, void *result)
{
    *(struct sheaf_completion *)result = *completion;
}

/* Sends the buffer, which holds only `letter`. Returns whether the server had to copy it. */
static bool send_to(const struct end *client, const uint8_t *buffer, uint8_t letter)
{
    static uint8_t received[LENGTH];
    struct sheaf_completion write = {0};
    assert_int_equal(sheaf_post_write(client->accepted, buffer, LENGTH, note_completion, &write),
                     0);
    for (size_t length = 0; length < LENGTH || !write.result; turn()) {
        const ptrdiff_t got = sheaf_recv(client->socket, received + length, LENGTH - length);
        length += (size_t)MAX(got, 0);
    }
    for (size_t i = 0; i < LENGTH; i++)
        assert_int_equal(received[i], letter);
    assert_int_equal(write.result, LENGTH);
    return write.flags & SHEAF_COPIED;
}

static bool fill_and_send(const struct end *client, uint8_t *buffer, uint8_t letter)
{
    return send_to(client, memset(buffer, letter, LENGTH), letter);
}

/* Whether a run of this letter is anywhere in the server's memory that the client has mapped. */
static bool sees(const struct end *client, uint8_t letter)
{
    const struct netif *netif = CONTAINER_OF(stack_link(client->link), struct netif, link);
    uint8_t run[32];
    memset(run, letter, sizeof run);
    return memmem(netif->connection.space->peer_region.data, SEARCHED, run, sizeof run) != NULL;
}

static size_t port_count(bool only_polled)
{
    size_t count = 0;
    for (const struct sheaf_link *port = NULL; (port = stack_next_port(server.link, port));)
        count += !only_polled || list_is_linked(&stack_link(port)->poll_node);
    return count;
}

static void each_client_is_sent_to_in_place_from_memory_of_its_own(void **state)
{
    (void)state;
    const struct end *a = connect_client(0);
    const struct end *b = connect_client(1);
    uint8_t *for_a = sheaf_buffer_new_for(a->accepted, LENGTH);
    uint8_t *for_b = sheaf_buffer_new_for(b->accepted, LENGTH);
    assert_false(fill_and_send(a, for_a, 'a'));
    assert_false(fill_and_send(b, for_b, 'b'));
    assert_true(fill_and_send(b, sheaf_buffer_new(server.link, LENGTH), 'c'));
    assert_true(fill_and_send(b, sheaf_buffer_new_for(server.socket, LENGTH), 'd'));

    const uint64_t bounced = server_count("copy.bounce");
    uint8_t text[100];
    assert_int_equal(sheaf_send(b->accepted, memset(text, 'e', sizeof text), sizeof text), 100);
    RUN_UNTIL(sheaf_recv(b->socket, text, sizeof text) > 0);
    assert_int_equal(server_count("copy.bounce"), bounced);
    assert_true(sees(a, 'a') && sees(b, 'b') && sees(b, 'e'));
    assert_false(sees(b, 'a') || sees(a, 'b') || sees(a, 'c') || sees(a, 'd') || sees(a, 'e'));
}

static void a_buffer_of_the_link_is_shared_only_while_there_is_one_client(void **state)
{
    (void)state;
    uint8_t *early = sheaf_buffer_new(server.link, LENGTH);
    const struct end *a = connect_client(0);
    uint8_t *late = sheaf_buffer_new(server.link, LENGTH);
    assert_false(fill_and_send(a, early, 'a'));
    assert_false(fill_and_send(a, late, 'b'));

    const struct end *b = connect_client(1);
    assert_true(send_to(a, early, 'a'));
    assert_true(fill_and_send(b, early, 'c'));
    assert_true(fill_and_send(b, late, 'd'));
    assert_true(fill_and_send(a, late, 'e'));
    assert_false(sees(a, 'c') || sees(a, 'd') || sees(b, 'a') || sees(b, 'b') || sees(b, 'e'));

    /* The pages that it leaves behind must not be sent from. */
    sheaf_buffer_free(server.stack, late);
    fill_and_send(a, sheaf_buffer_new_for(a->accepted, LENGTH), 'f');
    assert_false(sees(a, 'c'));

    sheaf_stack_free(a->stack);
    RUN_UNTIL(port_count(false) == 1);
    assert_true(send_to(b, early, 'c'));
    assert_false(fill_and_send(b, sheaf_buffer_new(server.link, LENGTH), 'g'));
}

static void idle_clients_are_not_polled_until_they_send(void **state)
{
    (void)state;
    for (size_t i = 0; i < CLIENTS; i++)
        connect_client(i);
    for (size_t i = 0; i < CLIENTS; i++) {
        char byte;
        while (port_count(true) > 0)
            sheaf_loop_run(loop, 0);
        assert_int_equal(sheaf_send(clients[i].socket, "?", 1), 1);
        RUN_UNTIL(sheaf_recv(clients[i].accepted, &byte, 1) == 1);
        while (port_count(true) > 0)
            sheaf_loop_run(loop, 0);
        assert_int_equal(sheaf_send(clients[i].accepted, "!", 1), 1);
        RUN_UNTIL(sheaf_recv(clients[i].socket, &byte, 1) == 1);
    }
}

static void a_client_takes_over_an_address_whose_holder_leaves_just_after(void **state)
{
    (void)state;
    const struct end *old = connect_client(0);
    const struct sheaf_endpoint to = endpoint_of(1);
    struct end next = open_end(2, "");
    assert_int_equal(sheaf_connect(next.socket, &to), 0);
    const struct sheaf_link *first = stack_next_port(server.link, NULL);
    RUN_UNTIL(port_count(false) == 2 && stack_link(stack_next_port(server.link, first))->is_held);
    sheaf_link_close(old->link);
    RUN_UNTIL(sheaf_accept(server.socket, &next.accepted) == 0);
    assert_int_equal(sheaf_socket_error(old->accepted), -ECONNRESET);
    assert_int_equal(server_count("address_conflicts"), 0);
}

static void a_client_cannot_send_from_another_clients_address(void **state)
{
    (void)state;
    connect_client(0);
    const struct end *b = connect_client(1);
    struct sheaf_socket *inbox;
    struct sheaf_socket *sender;
    assert_int_equal(sheaf_socket_new(server.stack, SHEAF_UDP, &inbox), 0);
    assert_int_equal(sheaf_bind(inbox, &(struct sheaf_endpoint){.port = PORT}), 0);

    /* It has the address on another link, so it never announces it on the ring. */
    struct sheaf_link *other;
    const struct sheaf_endpoint taken = endpoint_of(2);
    assert_int_equal(sheaf_link_open(b->stack, "loop,addr=10.0.0.2/32", &other, NULL), 0);
    assert_int_equal(sheaf_socket_new(b->stack, SHEAF_UDP, &sender), 0);
    assert_int_equal(sheaf_bind(sender, &taken), 0);
    struct sheaf_datagram datagram = {.data = folder, .length = 1, .peer = endpoint_of(1)};
    assert_int_equal(sheaf_send_datagrams(sender, &datagram, 1), 1);
    RUN_UNTIL(server_count("drop.martian") == 1);
    assert_int_equal(sheaf_recv_datagrams(inbox, &datagram, 1), -EAGAIN);
}

static void a_route_that_one_client_advertises_does_not_divert_another(void **state)
{
    (void)state;
    const struct end *a = connect_client(0);
    const struct end *b = connect_client(1);
    const struct sheaf_endpoint of_a = endpoint_of(2);
    const struct sheaf_endpoint of_b = endpoint_of(3);
    const struct route_key key = {address_to_ip(&of_a.address), address_to_ip(&of_b.address),
                                  IP_BITS, .is_advertised = true};
    struct route *route;
    assert_int_equal(route_add(server.link->interface, &key, &route), 0);
    fill_and_send(a, sheaf_buffer_new_for(a->accepted, LENGTH), 'a');
    assert_false(sees(b, 'a'));
}

/* Some ask for an address that is taken, and some leave in the middle of their handshake. */
static void clients_come_and_go_in_any_order(void **state)
{
    (void)state;
    unsigned seed = 1;
    struct end visitor = {0};
    uint8_t *buffer = sheaf_buffer_new(server.link, LENGTH);
    memset(clients, 0, sizeof clients);
    for (unsigned step = 0; step < 200; step++) {
        const size_t number = (size_t)rand_r(&seed) % 4;
        struct end *client = &clients[number];
        sheaf_stack_free(visitor.stack);
        visitor.stack = NULL;
        if (!client->stack) {
            connect_client(number);
        } else if (rand_r(&seed) % 3 == 0) {
            sheaf_stack_free(client->stack);
            client->stack = NULL;
            RUN_UNTIL(sheaf_socket_error(client->accepted) == -ECONNRESET);
            sheaf_close(client->accepted);
            continue;
        }
        visitor = open_end(number + 2, "");
        for (int turns = rand_r(&seed) % 8; turns > 0; turns--)
            sheaf_loop_run(loop, 0);
        if (rand_r(&seed) % 2) {
            sheaf_buffer_free(server.stack, buffer);
            buffer = sheaf_buffer_new(server.link, LENGTH);
        }
        fill_and_send(client, buffer, (uint8_t)('a' + number));
        for (size_t other = 0; other < 4; other++)
            assert_false(other != number && clients[other].stack &&
                         sees(&clients[other], (uint8_t)('a' + number)));
    }
}

static void close_on_down(struct sheaf_link *link, const char *reason, void *closed)
{
    if (reason) {
        sheaf_link_close(link);
        *(bool *)closed = true;
    }
}

static void the_link_goes_down_with_its_last_client(void **state)
{
    (void)state;
    bool closed = false;
    sheaf_link_watch(server.link, close_on_down, &closed);
    const struct end *a = connect_client(0);
    const struct end *b = connect_client(1);
    sheaf_link_close(a->link);
    RUN_UNTIL(port_count(false) == 1);
    assert_true(sheaf_link_is_up(server.link));
    assert_int_equal(sheaf_socket_error(a->accepted), -ECONNRESET);
    assert_int_equal(sheaf_socket_error(b->accepted), 0);
    sheaf_link_close(b->link);
    RUN_UNTIL(closed);
    assert_int_equal(sheaf_socket_error(b->accepted), -ECONNRESET);
}

static void closing_the_link_ends_the_connections_of_every_client(void **state)
{
    (void)state;
    connect_client(0);
    connect_client(1);
    sheaf_link_close(server.link);
    for (size_t i = 0; i < 2; i++) {
        assert_int_equal(sheaf_socket_error(clients[i].accepted), -ECONNRESET);
        RUN_UNTIL(sheaf_socket_error(clients[i].socket) == -ECONNRESET);
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(each_client_is_sent_to_in_place_from_memory_of_its_own),
        TEST(a_buffer_of_the_link_is_shared_only_while_there_is_one_client),
        TEST(idle_clients_are_not_polled_until_they_send),
        TEST(a_client_takes_over_an_address_whose_holder_leaves_just_after),
        TEST(a_client_cannot_send_from_another_clients_address),
        TEST(a_route_that_one_client_advertises_does_not_divert_another),
        TEST(clients_come_and_go_in_any_order),
        TEST(the_link_goes_down_with_its_last_client),
        TEST(closing_the_link_ends_the_connections_of_every_client),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
