import type { EntryProcessor } from './entry-processor.js'
import type { EntryTable } from './entry-table.js'

/** Closes a single-process queue. It first stores the replacements that the pool reported and no step has applied. */
export async function closeQueue<Context>(
  processor: EntryProcessor<Context>,
  table: EntryTable<Context>
): Promise<void> {
  processor.stop()
  for (const { key, replacedBy } of table.isClosed ? [] : (processor.watcher?.getReplacedWatches() ?? [])) {
    const slot = table.get(key)
    if (slot !== undefined && slot.entry.progress.error?.replacedBy !== replacedBy)
      table.updateEntry(slot, processor.applyLookupResult(slot.entry, { state: 'replaced', final: false, replacedBy }))
  }
  await table.close()
}
