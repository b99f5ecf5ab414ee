/* One grant table for many interfaces: the budget against a model, and links when it runs dry. */
#include <stdio.h>

#include "base/prng.h"
#include "drivers/netif/memfd_grants.h"
#include "drivers/netif/ring_fixture.h"

#define INTERFACES 40
#define JUMBO_PAYLOAD 8960
#define ACCOUNTS 12
#define RESERVE 18

struct model {
    struct grant_budget budget;
    struct grant_account accounts[ACCOUNTS];
    unsigned passed_over[ACCOUNTS]; /* turns that others got while it waited */
    unsigned turns;
};

static void note_turns(struct model *model)
{
    for (size_t i = 0; i < ACCOUNTS; i++) {
        if (!model->accounts[i].woken)
            continue;
        model->accounts[i].woken = false;
        assert_true(grant_account_take(&model->accounts[i], model->accounts[i].wanted));
        model->turns++;
        for (size_t other = 0; other < ACCOUNTS; other++)
            model->passed_over[other] += list_is_linked(&model->accounts[other].node);
    }
}

static void check_model(struct model *model)
{
    uint32_t held = 0;
    for (size_t i = 0; i < ACCOUNTS; i++) {
        const struct grant_account *account = &model->accounts[i];
        held += account->held;
        if (account->posted_wanted)
            assert_in_range(account->held, 0, model->budget.capacity / 2 / (ACCOUNTS / 3));
        if (!list_is_linked(&account->node))
            model->passed_over[i] = 0;
        assert_in_range(model->passed_over[i], 0, ACCOUNTS);
    }
    assert_int_equal(model->budget.held, held);
    assert_in_range(model->budget.committed, held, model->budget.capacity - GRANT_HEADROOM);
}

static void reserves_are_sure_and_waiters_take_turns(void **state)
{
    (void)state;
    static struct model model;
    struct prng prng = {1};
    grant_budget_init(&model.budget, 504);
    for (size_t i = 0; i < ACCOUNTS; i++)
        assert_true(grant_account_join(&model.accounts[i], &model.budget, RESERVE, i % 3 ? 0 : 60));
    for (unsigned step = 0; step < 200000; step++) {
        /* One account is busy alone and may take all, and then the others want their shares. */
        const bool alone = step % 2000 < 1700;
        struct grant_account *account = &model.accounts[alone ? 1 : prng_below(&prng, ACCOUNTS)];
        const uint32_t count = 1 + (uint32_t)prng_below(&prng, RESERVE);
        const bool is_sure = account->held + count <= RESERVE;
        if (prng_below(&prng, 5) < 2)
            grant_account_return(account, MIN(count, account->held));
        else if (!list_is_linked(&account->node))
            assert_true(grant_account_take(account, count) || !is_sure);
        for (size_t i = 2; step % 2000 == 0 && i < ACCOUNTS; i++)
            grant_account_return(&model.accounts[i], model.accounts[i].held);
        note_turns(&model);
        check_model(&model);
    }
    assert_true(model.turns > 300);

    struct grant_account newcomer;
    assert_true(grant_account_join(&newcomer, &model.budget, GRANT_HEADROOM, 0));
    grant_account_leave(&newcomer);
    assert_false(grant_account_join(&newcomer, &model.budget, 504, 0));
    for (size_t i = 0; i < ACCOUNTS; i++) {
        grant_account_return(&model.accounts[i], model.accounts[i].held);
        grant_account_leave(&model.accounts[i]);
    }
    assert_int_equal(model.budget.committed, 0);
}

struct interface {
    char path[64];
    struct end back;
    struct end front;
    struct app_memory payload;
    size_t to_back;
    size_t to_front;
};

struct guest {
    struct fixture fixture;
    struct grant_table table;
    struct interface interfaces[INTERFACES];
    size_t count;
    bool ran_dry;
};

static struct interface *guest_add(struct guest *guest)
{
    struct interface *interface = &guest->interfaces[guest->count];
    snprintf(interface->path, sizeof interface->path, "%s/%zu", guest->fixture.folder,
             guest->count++);
    end_init(&interface->back, interface->path, true);
    end_init(&interface->front, interface->path, false);
    interface->front.ring.receive_copy = true;
    interface->front.ring.page_slots = true;
    interface->front.ring.grants = &guest->table;
    interface->front.settings.mtu = 9000;
    ring_fixture_open(&guest->fixture, &interface->back);
    ring_fixture_open(&guest->fixture, &interface->front);
    while (end_poll(&interface->back) + end_poll(&interface->front))
        continue;
    app_memory_init(&interface->payload, interface->front.link->region, 16 * KIB);
    return interface;
}

static struct guest *guest_new(unsigned pages, size_t count)
{
    struct guest *guest = test_calloc(1, sizeof *guest);
    ring_fixture_init(&guest->fixture);
    grant_table_init(&guest->table, pages);
    while (guest->count < count)
        assert_true(guest_add(guest)->front.link->device->up);
    return guest;
}

static void guest_free(struct guest *guest)
{
    for (size_t i = 0; i < guest->count; i++) {
        struct interface *interface = &guest->interfaces[i];
        end_finish(&guest->fixture, &interface->front);
        end_finish(&guest->fixture, &interface->back);
        app_memory_finish(&interface->payload);
    }
    assert_int_equal(guest->table.budget.committed, 0);
    ring_fixture_finish(&guest->fixture);
    test_free(guest);
}

/* Sends until frames have to wait. */
static void saturate(struct guest *guest, struct interface *interface, struct end *end)
{
    while (!end->link->backlog.head) {
        struct packet *packet =
            frame_of(guest->fixture.pool, &interface->payload, 100, JUMBO_PAYLOAD);
        packet->segment_size = 0;
        end_send(end, packet);
    }
}

static size_t take_frames(struct guest *guest, struct end *end)
{
    while (end_poll(end))
        continue;
    const size_t count = end->received.count;
    for (const struct packet *packet = end->received.head; packet; packet = packet->next)
        frame_assert_pattern(packet, FRAME_HEADERS, 100);
    ring_fixture_discard(&guest->fixture, end);
    end_poll(end);
    return count;
}

/* Every interface sends all that it can both ways, and then those from `first` on receive. */
static void run_round(struct guest *guest, size_t first)
{
    for (size_t i = 0; i < guest->count; i++) {
        struct interface *interface = &guest->interfaces[i];
        end_poll(&interface->front);
        saturate(guest, interface, &interface->front);
        if (i >= first)
            saturate(guest, interface, &interface->back);
    }
    const struct grant_budget *budget = &guest->table.budget;
    guest->ran_dry |= !list_is_empty(&budget->waiters);
    for (size_t i = first; i < guest->count; i++) {
        struct interface *interface = &guest->interfaces[i];
        interface->to_front += take_frames(guest, &interface->front);
        interface->to_back += take_frames(guest, &interface->back);
    }
}

/* The first interface sends alone, for so long that the others no longer count as busy. */
static void run_alone(struct guest *guest)
{
    struct interface *busy = &guest->interfaces[0];
    for (const uint32_t start = guest->table.budget.period;
         guest->table.budget.period < start + 3;) {
        saturate(guest, busy, &busy->front);
        take_frames(guest, &busy->back);
        end_poll(&busy->front);
    }
}

static void assert_shares(const struct guest *guest, size_t first, size_t least)
{
    const size_t halves = 2 * (guest->count - first);
    size_t to_back = 0;
    size_t to_front = 0;
    for (size_t i = first; i < guest->count; i++) {
        to_back += guest->interfaces[i].to_back;
        to_front += guest->interfaces[i].to_front;
    }
    for (size_t i = first; i < guest->count; i++) {
        const struct interface *interface = &guest->interfaces[i];
        assert_true(interface->front.link->device->up);
        assert_in_range(interface->to_back, MAX(least, to_back / halves), SIZE_MAX);
        assert_in_range(interface->to_front, MAX(least, to_front / halves), SIZE_MAX);
    }
    assert_true(guest->ran_dry && guest->fixture.counters->events[EVENT_GRANT_WAITS] > 0);
    assert_int_equal(counters_total_dropped(guest->fixture.counters), 0);
}

static void forty_busy_interfaces_share_a_table_that_runs_dry(void **state)
{
    (void)state;
    const unsigned pages[] = {GRANT_PAGES_MAX, 8};
    for (size_t i = 0; i < ARRAY_LENGTH(pages); i++) {
        struct guest *guest = guest_new(pages[i], INTERFACES);
        const struct grant_budget *budget = &guest->table.budget;
        assert_true(budget->committed <= budget->capacity / 2 + INTERFACES * GRANT_HEADROOM);
        run_alone(guest);
        for (unsigned round = 0; round < 8; round++)
            run_round(guest, 0);
        assert_shares(guest, 0, 8 * 4);
        guest_free(guest);
    }
}

static void stalled_backends_starve_nobody(void **state)
{
    (void)state;
    struct guest *guest = guest_new(2, 5);
    run_alone(guest);
    for (unsigned round = 0; round < 8; round++)
        run_round(guest, 4);
    assert_true(guest_add(guest)->front.link->device->up);
    guest->interfaces[4].to_back = 0;
    guest->interfaces[4].to_front = 0;
    for (unsigned round = 0; round < 8; round++)
        run_round(guest, 4);
    assert_shares(guest, 4, 8 * 4);
    guest_free(guest);
}

static void a_link_that_is_busy_alone_fills_its_ring(void **state)
{
    (void)state;
    struct guest *guest = guest_new(8, INTERFACES);
    struct interface *busy = &guest->interfaces[0];
    run_alone(guest);
    saturate(guest, busy, &busy->front);
    assert_int_equal(ring_unanswered(&end_device(&busy->front)->producer.ring), RING_SLOTS);
    guest_free(guest);
}

static void grants_that_one_link_returns_wake_another(void **state)
{
    (void)state;
    struct guest *guest = guest_new(1, 2);
    struct interface *hog = &guest->interfaces[0];
    struct interface *waiter = &guest->interfaces[1];
    run_alone(guest);
    saturate(guest, hog, &hog->front);
    saturate(guest, waiter, &waiter->front);
    assert_true(link_prepare_sleep(waiter->front.link));

    take_frames(guest, &hog->back);
    end_poll(&hog->front);
    assert_false(link_prepare_sleep(waiter->front.link));
    assert_true(end_poll(&waiter->front) > 0);
    assert_null(waiter->front.link->backlog.head);
    assert_true(link_prepare_sleep(waiter->front.link));
    guest_free(guest);
}

static void an_interface_too_many_is_told_why(void **state)
{
    (void)state;
    struct guest *guest = guest_new(1, 0);
    while (guest_add(guest)->front.link->device->up)
        continue;
    assert_true(guest->count > 3);
    end_assert_down(&guest->interfaces[guest->count - 1].front, "no grant");
    guest_free(guest);
}

static void a_backend_sees_only_the_grants_that_are_meant_for_it(void **state)
{
    (void)state;
    struct guest *guest = guest_new(1, 2);
    const uint64_t *views[2];
    for (size_t i = 0; i < 2; i++) {
        struct interface *interface = &guest->interfaces[i];
        struct grant_space *space = end_device(&interface->back)->connection.space;
        saturate(guest, interface, &interface->front);
        views[i] = (void *)CONTAINER_OF(space, struct memfd_grants, space)->peer_grants.base;
    }
    size_t entries = 0;
    for (size_t i = 0; i < GRANTS_PER_PAGE; i++) {
        assert_false(views[0][i] && views[1][i]);
        entries += views[0][i] || views[1][i];
    }
    assert_int_equal(entries, guest->table.budget.held);
    guest_free(guest);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reserves_are_sure_and_waiters_take_turns),
        cmocka_unit_test(forty_busy_interfaces_share_a_table_that_runs_dry),
        cmocka_unit_test(stalled_backends_starve_nobody),
        cmocka_unit_test(a_link_that_is_busy_alone_fills_its_ring),
        cmocka_unit_test(grants_that_one_link_returns_wake_another),
        cmocka_unit_test(an_interface_too_many_is_told_why),
        cmocka_unit_test(a_backend_sees_only_the_grants_that_are_meant_for_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
