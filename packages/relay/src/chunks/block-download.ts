import { Download } from '@chainmesh/download'
import type { ChunkedBlock } from './chunked-block.js'
import type { Verdict } from '@chainmesh/core'

/** What one peer has announced and supplied of a block. */
export interface Announcer {
  /** When it announced that it has validated the block, or `Infinity`. */
  validatedAt: number
  /** False while it has offered no chunk, as when the local node waits for its upload slot. */
  hasOffered: boolean
  suppliedBytes: number
  /** The time during which it had pending requests. */
  busyMs: number
}

/** A block from its first announcement until its verdict. */
export class BlockDownload extends Download {
  readonly block: ChunkedBlock
  readonly announcers = new Map<string, Announcer>()
  /** The time of the last new chunk, or of the first announcement. */
  progressAt: number
  /** Whether any announcer has claimed to have validated the block. */
  hasValidator: boolean = false
  /** Set once intake has the block. */
  isSubmitted: boolean = false
  outcome: Verdict['outcome'] | undefined
  isRemoved: boolean = false
  #changeResolvers: PromiseWithResolvers<void> | undefined

  /** The download's group is `firstAnnouncer`, so that one peer's manifests cannot starve another's. */
  constructor(block: ChunkedBlock, firstAnnouncer: string, now: number) {
    super(block.manifest.chunkCount, block.manifest.chunkBytes, firstAnnouncer)
    this.block = block
    this.progressAt = now
  }

  /** The announcers that have validated the block, the largest supplier first. */
  listValidators(): string[] {
    return [...this.announcers]
      .filter(([, { validatedAt }]) => validatedAt < Infinity)
      .sort(([, a], [, b]) => b.suppliedBytes - a.suppliedBytes)
      .map(([peer]) => peer)
  }

  /** Resolves at the next `notifyChange`: when it has a new validator, or has been removed. */
  async waitForChange(): Promise<void> {
    await (this.#changeResolvers ??= Promise.withResolvers()).promise
  }

  notifyChange(): void {
    this.#changeResolvers?.resolve()
    this.#changeResolvers = undefined
  }
}
