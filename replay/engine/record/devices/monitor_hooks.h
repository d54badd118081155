/* The call that the patches make into monitor.c, from a command that cannot be recorded. */
#pragma once

bool bw_refuses_command(Error **errp);
