/** The ledger's ZMQ message bodies. A field with the same meaning as one of monerod's has the same name. */
import { toHex } from '@chainmesh/core'
import { formatAddress } from './address.js'
import { decodeHeader, MAX_BLOCK_TRANSFERS } from './block.js'
import { decodeTransfer, TRANSFER_BYTES, getTransferId } from './transfer.js'
import type { Schedule } from './schedule.js'
import type { StoreChain, StoreMempool } from '@chainmesh/store'
import type { ZmqBodies } from '@chainmesh/zmq'
import type { Encodable } from '@chainmesh/zmq/messages'

/** The full topics as they are decoded: `decodeNotification<LedgerBodies>(frame)`. */
export interface LedgerBodies {
  block: {
    id: string
    height: bigint
    prev_id: string
    slot: bigint
    timestamp: bigint
    authority: string
    tx_hashes: string[]
  }
  tx: { id: string; from: string; to: string; amount: bigint; fee: bigint; nonce: bigint; blob: string }
  minerData: {
    height: bigint
    prev_id: string
    prev_slot: bigint
    tx_backlog: Array<{ id: string; weight: bigint; fee: bigint }>
  }
}

export function createZmqBodies(chain: StoreChain, mempool: StoreMempool, schedule: Schedule): ZmqBodies {
  return {
    txSummary: tx => ({ fee: decodeTransfer(tx)!.fee }),

    fullTx(tx, id): LedgerBodies['tx'] {
      const { from, to, amount, fee, nonce } = decodeTransfer(tx)!
      return { id: toHex(id), from: formatAddress(from), to: formatAddress(to), amount, fee, nonce, blob: toHex(tx) }
    },

    fullBlock({ hash, height, parent, block, txs }): Encodable<LedgerBodies['block']> {
      const { slot } = decodeHeader(block)!
      return {
        id: toHex(hash),
        height,
        prev_id: toHex(parent),
        slot,
        timestamp: Math.floor(schedule.getStartTime(slot) / 1000),
        authority: formatAddress(schedule.getAuthority(slot)),
        tx_hashes: txs.map(tx => toHex(getTransferId(tx)))
      }
    },

    minerData: ({ height, hash }): Encodable<LedgerBodies['minerData']> => ({
      height: height + 1,
      prev_id: toHex(hash),
      prev_slot: decodeHeader(chain.get(hash)!)?.slot ?? 0,
      tx_backlog: mempool
        .select({ maxCount: MAX_BLOCK_TRANSFERS })
        .map(tx => ({ id: toHex(getTransferId(tx)), weight: TRANSFER_BYTES, fee: decodeTransfer(tx)!.fee }))
    })
  }
}
