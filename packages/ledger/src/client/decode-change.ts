/** Turns the bytes of a block into what an indexer stores. */
import { parseHex, toHex } from '@chainmesh/core'
import { formatAddress, parseAddress } from '../address.js'
import { decodeHeader, splitTransfers } from '../block.js'
import { Schedule } from '../schedule.js'
import { decodeTransfer, getTransferId } from '../transfer.js'
import type { Transfer } from '../transfer.js'
import type { ChainChange } from '@chainmesh/node/rpc-client'

export interface DecodedTransfer extends Omit<Transfer, 'from' | 'to'> {
  id: string
  from: string
  to: string
}

export interface DecodedLedgerBlock {
  hash: string
  parent: string
  height: number
  /** When its slot began, in Unix milliseconds. The genesis has no time or authority. */
  time?: number
  authority?: string
  transfers: DecodedTransfer[]
}

export interface LedgerChange extends ChainChange<DecodedLedgerBlock> {
  /** What to add to each address's balance: the genesis's accounts, or the amounts and fees. Negated for an `undo`. */
  balanceChanges: Map<string, bigint>
}

/** The canonical genesis. Its hash has been checked, so it needs no schema. */
interface GenesisJson {
  blockIntervalMs: number
  authorities: string[]
  accounts: Array<{ address: string; balance: string }>
}

export function createChangeDecoder(genesisBlock: Uint8Array): (change: ChainChange) => LedgerChange {
  const { blockIntervalMs, authorities, accounts } = JSON.parse(new TextDecoder().decode(genesisBlock)) as GenesisJson
  const publicKeys = authorities.map(address => parseAddress(address))
  const schedule = new Schedule({ authorities: publicKeys, intervalMs: blockIntervalMs })
  return ({ block: { block: blockHex, ...position }, ...change }) => {
    const block = parseHex(blockHex, "the node's block")
    const slot = decodeHeader(block)?.slot
    if (slot === undefined) {
      const balanceChanges = new Map(accounts.map(({ address, balance }) => [address, BigInt(balance)]))
      return { ...change, block: { ...position, transfers: [] }, balanceChanges }
    }
    const authority = formatAddress(schedule.getAuthority(slot))
    const transfers = splitTransfers(block).map(toDecodedTransfer)
    return {
      ...change,
      block: { ...position, time: schedule.getStartTime(slot), authority, transfers },
      balanceChanges: sumBalanceChanges(transfers, authority, change.type === 'undo' ? -1n : 1n)
    }
  }
}

function toDecodedTransfer(tx: Uint8Array): DecodedTransfer {
  const { from, to, ...amounts } = decodeTransfer(tx)!
  return { id: toHex(getTransferId(tx)), from: formatAddress(from), to: formatAddress(to), ...amounts }
}

function sumBalanceChanges(transfers: DecodedTransfer[], authority: string, sign: bigint): Map<string, bigint> {
  const balanceChanges = new Map<string, bigint>()
  const addChange = (address: string, amount: bigint): void => {
    balanceChanges.set(address, (balanceChanges.get(address) ?? 0n) + sign * amount)
  }
  for (const { from, to, amount, fee } of transfers) {
    addChange(from, -amount - fee)
    addChange(to, amount)
    addChange(authority, fee)
  }
  return balanceChanges
}
