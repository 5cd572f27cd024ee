import parallel from 'it-parallel'
import { pipe } from 'it-pipe'
import { pushable } from 'it-pushable'
import { CONCURRENT_IMPORTS } from './schedule/import-queue.js'
import type { ImportBatch } from './schedule/actions.js'
import type { Verdict } from '@chainmesh/core'

/** Runs imports concurrently, and reports their verdicts in order. */
export class ImportPipeline {
  // Bounded by the scheduler, which has at most `CONCURRENT_IMPORTS` batches outstanding.
  readonly #batches = pushable<ImportBatch>({ objectMode: true })

  constructor(
    importBatch: (batch: ImportBatch) => Promise<Verdict[]>,
    onVerdicts: (batch: ImportBatch, verdicts: Verdict[]) => void
  ) {
    void pipe(
      this.#batches,
      async function* (batches) {
        for await (const batch of batches) yield async () => ({ batch, verdicts: await importBatch(batch) })
      },
      imports => parallel(imports, { concurrency: CONCURRENT_IMPORTS, ordered: true }),
      async results => {
        for await (const { batch, verdicts } of results) onVerdicts(batch, verdicts)
      }
    )
  }

  push(batch: ImportBatch): void {
    this.#batches.push(batch)
  }

  close(): void {
    this.#batches.end()
  }
}
