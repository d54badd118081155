/* The checksums of the tables console and root_sightings. db-schema/README.md has the formula. */
#pragma once

/* SQL that keeps them up with every change that one connection makes to those tables. */
extern const char bw_checksum_triggers[];
