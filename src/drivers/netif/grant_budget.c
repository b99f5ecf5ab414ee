#include "drivers/netif/grant_budget.h"

#include "base/util.h"

void grant_budget_init(struct grant_budget *budget, uint32_t capacity)
{
    *budget = (struct grant_budget){.capacity = capacity, .period = 1};
    list_init(&budget->waiters);
}

static uint32_t commitment(const struct grant_account *account)
{
    return MAX(account->held, account->floor);
}

static void update_account(struct grant_account *account, uint32_t held, uint32_t floor)
{
    struct grant_budget *budget = account->budget;
    budget->committed += MAX(held, floor) - commitment(account);
    budget->held += held - account->held;
    if (account->posted_wanted)
        budget->posted_held += held - account->held;
    account->held = held;
    account->floor = floor;
}

/* Whether the account may hold `held` without touching what is set aside for others. */
static bool can_grow(const struct grant_account *account, uint32_t held)
{
    const struct grant_budget *budget = account->budget;
    return held <= commitment(account) ||
           budget->committed + (held - commitment(account)) + GRANT_HEADROOM <= budget->capacity;
}

/* Grants are set aside for a waiter as it is woken, so that it finds them whenever it runs. */
static void serve_waiters(struct grant_budget *budget)
{
    while (!list_is_empty(&budget->waiters)) {
        struct grant_account *first =
            CONTAINER_OF(list_first(&budget->waiters), struct grant_account, node);
        if (!can_grow(first, first->held + first->wanted))
            return;
        list_remove(&first->node);
        update_account(first, first->held, MAX(first->reserve, first->held + first->wanted));
        first->woken = true;
    }
}

bool grant_account_join(struct grant_account *account, struct grant_budget *budget,
                        uint32_t reserve, uint32_t posted_wanted)
{
    if (budget->committed + reserve > budget->capacity)
        return false;
    *account = (struct grant_account){
        .budget = budget, .reserve = reserve, .posted_wanted = posted_wanted};
    update_account(account, 0, reserve);
    budget->posting_accounts += posted_wanted > 0;
    budget->posted_wanted += posted_wanted;
    return true;
}

void grant_account_leave(struct grant_account *account)
{
    struct grant_budget *budget = account->budget;
    if (!budget)
        return;
    list_remove(&account->node);
    update_account(account, account->held, 0);
    budget->posting_accounts -= account->posted_wanted > 0;
    budget->posted_wanted -= account->posted_wanted;
    *account = (struct grant_account){0};
    serve_waiters(budget);
}

static void count_request(struct grant_account *account)
{
    struct grant_budget *budget = account->budget;
    if (budget->taken >= 2 * budget->capacity) {
        budget->period++;
        budget->taken = 0;
        budget->busy_before = budget->busy_now;
        budget->busy_now = 0;
    }
    budget->busy_now += !account->posted_wanted && account->period != budget->period;
    account->period = budget->period;
}

static bool is_fair(const struct grant_account *account, uint32_t count)
{
    const struct grant_budget *budget = account->budget;
    const uint64_t held = account->held + count;
    const uint32_t half = budget->capacity / 2;
    if (account->posted_wanted)
        return budget->posted_held + count <= half && held * budget->posting_accounts <= half;
    const uint32_t for_posting = MAX(budget->posted_held, MIN(budget->posted_wanted, half));
    return held * MAX(budget->busy_now, budget->busy_before) + for_posting + GRANT_HEADROOM <=
           budget->capacity;
}

bool grant_account_take(struct grant_account *account, uint32_t count)
{
    struct grant_budget *budget = account->budget;
    const uint32_t held = account->held + count;
    count_request(account);
    bool may = held <= account->floor;
    if (!may && is_fair(account, count)) {
        may = list_is_empty(&budget->waiters) && can_grow(account, held);
        if (!may && !account->posted_wanted && !list_is_linked(&account->node))
            list_append(&budget->waiters, &account->node);
    }
    account->wanted = count;
    if (may) {
        list_remove(&account->node);
        budget->taken += count;
    }
    update_account(account, may ? held : account->held, account->reserve);
    serve_waiters(budget);
    return may;
}

void grant_account_return(struct grant_account *account, uint32_t count)
{
    update_account(account, account->held - count, account->floor);
    serve_waiters(account->budget);
}
