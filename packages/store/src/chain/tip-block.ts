import { asError, fromKey } from '@chainmesh/core'
import { isThenable, SNAPSHOT_ANCESTORS } from '@chainmesh/core/internal'
import { parseRuleResult } from '../rule-results.js'
import { getPositionKey } from './position-record.js'
import type { ChainBlock, Invalid, MaybePromise, Refused } from '@chainmesh/core'
import type { StatelessVerifier } from '../verify/stateless-verifier.js'
import type { BlockDecoder, DecodedBlock } from './block-decoder.js'
import type { BlockReader } from './block-reader.js'
import type { ChainDatabase } from './database.js'
import type { HeaderReader } from './header-reader.js'
import type { StateOverlay } from './state-overlay.js'
import type { AppliedBlock, ChainRules } from './types.js'

export interface ChainContext {
  db: ChainDatabase
  decoder: BlockDecoder
  reader: BlockReader
  headerReader: HeaderReader
  verifier: StatelessVerifier
  rules: ChainRules
}

export interface IndexedBlock extends ChainBlock {
  txIds: readonly Uint8Array[]
  txKeys: readonly string[]
}

/** The verdict that `apply` returned, or the `Error` that it threw. */
export type ApplyFailure = Invalid | Refused | Error

/** The argument of `apply`. It is a class because an object literal with a getter is many times slower to create. */
export class TipBlock implements AppliedBlock, IndexedBlock {
  readonly block: Uint8Array
  readonly hash: Uint8Array
  readonly parent: Uint8Array
  readonly height: number
  readonly txs: readonly Uint8Array[]
  readonly txIds: readonly Uint8Array[]
  readonly txKeys: readonly string[]
  readonly #context: ChainContext
  #verified: readonly unknown[] | undefined

  constructor(decodedBlock: DecodedBlock, height: number, context: ChainContext) {
    this.block = decodedBlock.block
    this.hash = decodedBlock.hash
    this.parent = decodedBlock.parent
    this.height = height
    this.txs = decodedBlock.txs
    this.txIds = decodedBlock.txIds
    this.txKeys = decodedBlock.txKeys
    this.#context = context
  }

  get parentBlock(): Uint8Array | undefined {
    return this.height === 0 ? undefined : this.#context.reader.readStagedBlock(this.height - 1)
  }

  get verified(): readonly unknown[] {
    const { verifier } = this.#context
    return (this.#verified ??= this.txs.map((tx, index) => verifier.getVerifiedValue(tx, this.txIds[index]!)))
  }

  /** A getter, so that it may be destructured. */
  get hashAt(): AppliedBlock['hashAt'] {
    return height => {
      if (!Number.isInteger(height) || height < Math.max(this.height - SNAPSHOT_ANCESTORS, 0) || height >= this.height)
        return undefined
      return fromKey(getPositionKey(this.#context.db.positions.get(height)))
    }
  }
}

/** Neither throws nor rejects. */
export function runApply(
  rules: ChainRules,
  block: AppliedBlock,
  overlay: StateOverlay
): MaybePromise<ApplyFailure | undefined> {
  try {
    const result = rules.apply?.(block, overlay)
    if (!isThenable(result)) return parseApplyResult(result)
    return Promise.resolve(result)
      .finally(() => overlay.close())
      .then(parseApplyResult)
      .catch(asError)
  } catch (error) {
    return asError(error)
  }
}

function parseApplyResult(result: Invalid | Refused | undefined | void): Invalid | Refused | undefined {
  return parseRuleResult('apply', result, ['invalid', 'refused'])
}
