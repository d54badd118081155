/*
 * The folder PATH-inbox, through which others change a live file without ever holding its lock.
 * pyext/store/sqlite/inbox.py is the other end.
 *
 * A sender renames a file of SQL to NAME.sql there. The writer runs it as one transaction and
 * deletes it, or renames it to NAME.refused. The file `host` names this host and its boot, and is
 * touched twice a second, which tells another host that the recorder still runs.
 *
 * For an encrypted file the SQL is sealed, with NAME.sql as its context.
 */
#pragma once

void bw_inbox_open(const char *path);

/* Passes each script that has come to `apply`, which returns whether it was committed. */
void bw_inbox_serve(bool (*apply)(const char *script));

/* A script that is still there stays, and its sender runs it. */
void bw_inbox_close(void);
