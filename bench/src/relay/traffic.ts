import { Buffer } from 'node:buffer'
import { randomFillSync } from 'node:crypto'
import { asBuffer } from '@chainmesh/core'

export const TX_BYTES = 250

/** The validator that every contender runs. */
export function isValid(tx: Uint8Array): boolean {
  return tx.byteLength === TX_BYTES
}

export function getSerial(tx: Uint8Array): number {
  return asBuffer(tx).readUInt32LE(0)
}

/** Creates numbered transactions, and tracks each until every node has it. */
export class Traffic {
  createdCount: number = 0
  /** How many have reached every node. */
  completedCount: number = 0
  onCompleted: (() => void) | undefined
  onDelivered: ((serial: number) => void) | undefined
  readonly #allNodesMask: number
  /** For each transaction, a bit for each node that has it. */
  readonly #deliveryMasks: number[] = []

  constructor(nodeCount: number) {
    this.#allNodesMask = 2 ** nodeCount - 1
  }

  createTx(): Uint8Array {
    const tx = randomFillSync(Buffer.allocUnsafe(TX_BYTES))
    tx.writeUInt32LE(this.createdCount++)
    this.#deliveryMasks.push(0)
    return tx
  }

  /** Returns false for a duplicate. */
  deliver(node: number, tx: Uint8Array): boolean {
    const serial = getSerial(tx)
    const previousMask = this.#deliveryMasks[serial]!
    const newMask = (this.#deliveryMasks[serial] = previousMask | (1 << node))
    if (newMask === previousMask) return false
    if (previousMask !== 0) this.onDelivered?.(serial)
    if (newMask === this.#allNodesMask) {
      this.completedCount++
      this.onCompleted?.()
    }
    return true
  }

  /** Resolves once at most `count` transactions are in flight. Rejects after 30 s. */
  async waitForInFlight(txCount: number): Promise<void> {
    if (this.createdCount - this.completedCount <= txCount) return
    const belowLimit = Promise.withResolvers<void>()
    const timer = setTimeout(() => {
      belowLimit.reject(new Error(`${this.createdCount - this.completedCount} transactions did not reach every node`))
    }, 30_000)
    this.onCompleted = () => {
      if (this.createdCount - this.completedCount <= txCount) belowLimit.resolve()
    }
    await belowLimit.promise.finally(() => {
      clearTimeout(timer)
    })
  }
}
