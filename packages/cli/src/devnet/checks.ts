/** The convergence checks. Each throws `NOT_CONVERGED` with the values that differ. */
import { ChainmeshError } from '@chainmesh/core/internal/errors'
import { formatCount } from '../output.js'
import type { AccountResult, LedgerBlockResult } from '@chainmesh/ledger/client'

export interface ChainPosition {
  height: number
  head: string
  stateHash: string
}

export function createConvergenceError(reason: string): ChainmeshError {
  return new ChainmeshError('NOT_CONVERGED', `the devnet did not converge: ${reason}`)
}

/**
 * Records every head that each node reported. Blocks are produced continuously, so nodes rarely report one head at the
 * same time.
 */
export class HeadObservations {
  readonly #nodeCount: number
  readonly #positionsByHead = new Map<string, Map<string, ChainPosition>>()
  /** The largest number of nodes that reported the same head. */
  maxAgreeingCount = 0
  /** Each node's position at the first head that all nodes reported. */
  agreedPositions: Map<string, ChainPosition> | undefined

  constructor(nodeCount: number) {
    this.#nodeCount = nodeCount
  }

  add(node: string, { height, head, stateHash }: ChainPosition): void {
    const positions = this.#positionsByHead.get(head) ?? new Map<string, ChainPosition>()
    for (const [otherNode, position] of positions) {
      if (position.stateHash !== stateHash || position.height !== height) {
        throw createConvergenceError(
          `at the block ${head}, ${node} has height ${height} and state ${stateHash}, and ${otherNode} has ${position.height} and ${position.stateHash}`
        )
      }
    }
    this.#positionsByHead.set(head, positions.set(node, { height, head, stateHash }))
    this.maxAgreeingCount = Math.max(this.maxAgreeingCount, positions.size)
    if (positions.size === this.#nodeCount) this.agreedPositions ??= positions
  }
}

/** Checks that `chain` contains each of `ids` exactly once. */
export async function checkConfirmed(
  ids: ReadonlySet<string>,
  chain: AsyncIterable<Pick<LedgerBlockResult, 'txs'>>
): Promise<void> {
  const missingIds = new Set(ids)
  for await (const { txs } of chain) {
    const duplicateId = txs.find(id => !missingIds.delete(id) && ids.has(id))
    if (duplicateId !== undefined) throw createConvergenceError(`the transfer ${duplicateId} was confirmed twice`)
  }
  if (missingIds.size > 0)
    throw createConvergenceError(
      `the agreed chain lacks ${formatCount(missingIds.size, 'transfer')}, such as ${missingIds.values().next().value}`
    )
}

export function checkBalances(
  expectedAccounts: ReadonlyArray<{ address: string; balance: bigint }>,
  accounts: AccountResult[]
): void {
  expectedAccounts.forEach(({ address, balance }, index) => {
    const actualBalance = accounts[index]?.confirmed.balance
    if (actualBalance !== String(balance))
      throw createConvergenceError(`the balance of ${address} is ${actualBalance}, expected ${balance}`)
  })
}
