import { KNOWN } from '@chainmesh/core'
import { BranchDownload } from './branch-download.js'
import type { ImportBatch, SchedulerAction } from './actions.js'
import type { Verdict } from '@chainmesh/core'

/**
 * Downloads a branch that forks below the finalized height, to prove that it exists. The local chain checks its first
 * new block, which it must find obsolete. It can neither check nor weigh the others, so they need only be linked.
 */
export class ConflictProof extends BranchDownload {
  #isFirstBlockChecked: boolean = false

  protected override createImportAction(batch: ImportBatch): SchedulerAction {
    return { type: 'import', batch: Object.assign(batch, { isDiscarded: this.#isFirstBlockChecked }) }
  }

  override onImported(batch: ImportBatch, verdicts: Verdict[], now: number): void {
    this.#isFirstBlockChecked ||= verdicts.some(({ outcome }) => outcome === 'obsolete')
    super.onImported(batch, this.#isFirstBlockChecked ? batch.blocks.map(() => KNOWN) : verdicts, now)
  }
}
