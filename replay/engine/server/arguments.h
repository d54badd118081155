/* Checks the arguments of requests. Each function returns a good one, or fails the request. */
#pragma once

uint64_t bw_checked_up_to(uint64_t number, int64_t most);
uint64_t bw_checked_time(uint64_t time);
uint32_t bw_checked_checkpoint(uint64_t checkpoint);
uint32_t bw_checked_interval(uint64_t interval);

/* A flight recorder may just have dropped the limit of a run. The run then ends at the start. */
uint64_t bw_checked_limit(uint64_t time);
