import { invalid, refused } from '@chainmesh/core'
import { formatAddress, parseAddress } from '../address.js'
import { decodeHeader } from '../block.js'
import { decodeTransfer } from '../transfer.js'
import { AccountChanges } from './accounts.js'
import { recordSigner } from './finality.js'
import type { Genesis } from '../genesis.js'
import type { Schedule } from '../schedule.js'
import type { Invalid, Refused } from '@chainmesh/core'
import type { AppliedBlock, StateWriter } from '@chainmesh/store'

// Far above the skew of NTP-synchronised clocks, and too little for an authority to gain by signing early.
export const MAX_CLOCK_SKEW_MS: number = 1000

/** The local clock may be the wrong one, so the sender is not penalised. */
export function refuseFutureSlot(slot: number, schedule: Schedule, now: number): Refused | undefined {
  const aheadMs = schedule.getStartTime(slot) - now
  if (aheadMs <= MAX_CLOCK_SKEW_MS) return undefined
  return refused('FUTURE_SLOT', `slot ${slot} is ${Math.round(aheadMs)} ms ahead of this node's clock`)
}

export function applyGenesis({ accounts }: Genesis, state: StateWriter): void {
  const changes = new AccountChanges(state)
  for (const { address, balance } of accounts) changes.getMutable(parseAddress(address)).balance = balance
  changes.commit()
}

/** The block and its transfers have been verified, so they decode. */
export function applyBlock(
  { block, parentBlock, height, txs }: AppliedBlock,
  state: StateWriter,
  schedule: Schedule,
  now: number
): Invalid | Refused | undefined {
  const header = decodeHeader(block)!
  if (header.height !== height || header.parentSlot !== (decodeHeader(parentBlock!)?.slot ?? 0)) {
    return invalid(
      'BAD_PARENT',
      `the header's height ${header.height} or parent slot ${header.parentSlot} does not match its parent`
    )
  }
  const refusal = refuseFutureSlot(header.slot, schedule, now)
  if (refusal !== undefined) return refusal

  const changes = new AccountChanges(state)
  let fees = 0n
  for (const tx of txs) {
    const { from, to, amount, fee, nonce } = decodeTransfer(tx)!
    const sender = changes.getMutable(from)
    if (nonce !== sender.nonce)
      return invalid('BAD_NONCE', `a transfer from ${formatAddress(from)} has nonce ${nonce}, not ${sender.nonce}`)
    if (amount + fee > sender.balance) {
      return invalid(
        'OVERSPEND',
        `${formatAddress(from)} has balance ${sender.balance}, below amount plus fee (${amount + fee})`
      )
    }
    sender.nonce++
    sender.balance -= amount + fee
    // The genesis bounds the sum of all balances, so no credit overflows.
    changes.getMutable(to).balance += amount
    fees += fee
  }
  const authority = schedule.getAuthority(header.slot)
  if (fees > 0n) changes.getMutable(authority).balance += fees
  changes.commit()
  recordSigner(authority, height, state)
  return undefined
}
