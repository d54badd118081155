/* The call that the patches make into ending.c. It returns whether it has done the work. */
#pragma once

bool bw_on_watchdog_poweroff(void);
