/* Finds what QEMU has loaded into RAM before the recording begins. */
#pragma once

/* Notes each of the block's pages as written, unless it holds only zeros. */
void bw_note_initial_pages(const RAMBlock *block);
