import assert from 'node:assert'
import { join } from 'node:path'
import { asError, ChainmeshError, printable } from '@chainmesh/core'
import { readPrivateFile, writePrivateFile } from '../private-file.js'

/**
 * The last slot that an authority signed. The chain is not enough: a block may have reached peers and then been lost
 * locally, to a power failure or a reorganisation.
 */
export class SlotRecord {
  readonly #path: string

  constructor(directory: string, address: string) {
    this.#path = join(directory, `last-slot-${address}.json`)
  }

  /** Returns 0 if no slot was signed. Fails with `BAD_SLOT_RECORD`. */
  async read(): Promise<number> {
    try {
      return await readPrivateFile(this.#path, ({ slot }) => {
        assert(Number.isSafeInteger(slot))
        return slot as number
      })
    } catch (cause) {
      if ((cause as NodeJS.ErrnoException).code === 'ENOENT') return 0
      throw new ChainmeshError(
        'BAD_SLOT_RECORD',
        printable(`cannot use ${this.#path}: ${asError(cause).message}`, 1000),
        { cause }
      )
    }
  }

  async write(slot: number): Promise<void> {
    await writePrivateFile(this.#path, { slot }, { overwrite: true })
  }
}
