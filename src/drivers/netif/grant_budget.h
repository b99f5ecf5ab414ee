/*
 * Shares a scarce number of grants among the rings that use one table. Each ring has a claim with a
 * reserve, which is enough for one frame and which nobody else can take, so none is ever starved.
 * Of the rest, the claims that were busy of late may each hold an equal part. If it runs out all
 * the same, what comes back goes to those who wait, a frame each in turn.
 */
#ifndef DRIVERS_NETIF_GRANT_BUDGET_H
#define DRIVERS_NETIF_GRANT_BUDGET_H

#include <stdint.h>

#include "base/list.h"

/* Kept free for the claims of the next interface to connect. */
#define GRANT_HEADROOM 40U

struct grant_budget {
    uint32_t capacity;
    uint32_t held;
    uint32_t committed;   /* held, or set aside for a claim */
    uint32_t posted_held; /* by idle claims */
    uint32_t posting_accounts;
    uint32_t posted_wanted; /* what they would hold if nothing were scarce */
    struct list waiters;

    /* A period ends once twice the capacity has been taken. */
    uint32_t period;
    uint32_t taken;
    uint32_t busy_now; /* claims that are not idle and have asked in this period */
    uint32_t busy_before;
};

/* Zeroed, it has not joined. */
struct grant_account {
    struct grant_budget *budget;
    uint32_t reserve;
    uint32_t floor; /* what is set aside: the reserve, or more once a turn has come */
    uint32_t held;
    uint32_t wanted;        /* while it waits */
    uint32_t period;        /* in which it last asked */
    uint32_t posted_wanted; /* 0 unless it is idle */
    bool woken;             /* its turn has come; the owner clears this, and tries again */
    struct list_node node;
};

void grant_budget_init(struct grant_budget *budget, uint32_t capacity);

/*
 * False if there is no room for the reserve. An idle claim wishes to hold so many grants that may
 * go unused for any length of time, as posted buffers do. Past their reserves, such claims get an
 * equal part of half the budget at most, which the others leave to them. They never wait.
 */
bool grant_account_join(struct grant_account *account, struct grant_budget *budget,
                        uint32_t reserve, uint32_t posted_wanted);

/* It must hold nothing. Copes with one that has not joined. */
void grant_account_leave(struct grant_account *account);

/* Takes all `count` or none. Try again once the claim has returned some, or is `woken`. */
bool grant_account_take(struct grant_account *account, uint32_t count);
void grant_account_return(struct grant_account *account, uint32_t count);

#endif
