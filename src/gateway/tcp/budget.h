/* Until gateway.h names the new place. */
#include "gateway/tcp_budget.h"
