/* The checksums of the tables console and root_sightings. db-schema/README.md has the formula. */
#pragma once

/* SQL that keeps them up with every change that one connection makes to those tables. */
extern const char bw_checksum_triggers[];

/* Inserts an array of BwConsoleByte, and adds to the checksum at a tenth of a trigger's cost. */
void bw_store_console(const GArray *bytes);
