#include "gateway/presence.h"
