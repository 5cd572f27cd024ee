import { ChainmeshError, parseHex, toHex } from '@chainmesh/core'
import { formatAddress, parseAddress } from './address.js'
import { decodeHeader, getBlockLink, splitTransfers } from './block.js'
import { readAccount } from './rules/accounts.js'
import { decodeTransfer, getTransferId } from './transfer.js'
import type { OutboxContext } from './outbox/admission.js'
import type { TransferOutbox } from './outbox/outbox.js'
import type {
  AccountResult,
  AccountView,
  LedgerBlockResult,
  TransferStatusResult,
  TransferView
} from './rpc-results.js'
import type { Account } from './rules/accounts.js'
import type { Schedule } from './schedule.js'
import type { BlockReference } from '@chainmesh/broadcast-queue'
import type { RpcMethods } from '@chainmesh/core'
import type { StoreChain } from '@chainmesh/store'

const HASH_BYTES = 32

export function createRpcMethods(context: OutboxContext, schedule: Schedule, outbox: TransferOutbox): RpcMethods {
  const { chain, mempool, reservations } = context
  return {
    account_get({ address }): AccountResult {
      const publicKey = parseAddressParam(address)
      return {
        address: formatAddress(publicKey),
        confirmed: toAccountView(readAccount(publicKey, chain.state)),
        pending: toAccountView(reservations.getPending(publicKey))
      }
    },

    tx_status(params): TransferStatusResult {
      const idBytes = parseHashParam(params.id, 'id')
      const id = toHex(idBytes)
      const trackedTransfer = outbox.find(id)
      const commonFields = { id, ...(trackedTransfer && { queue: trackedTransfer.view }) }
      const confirmedTx = chain.findTx(idBytes)
      if (confirmedTx !== undefined) {
        const { tx, height, block } = confirmedTx
        return { ...commonFields, ...describeConfirmation(chain, tx, { height, hash: toHex(block) }) }
      }
      const [pooledTx] = mempool.get([idBytes])
      if (pooledTx !== undefined)
        return { ...commonFields, status: 'pending', transfer: toTransferView(pooledTx), final: false }
      const { lowest } = chain.status()
      const unfoundFields = { ...commonFields, ...(lowest > 0 && { lowest }) }
      if (trackedTransfer === undefined) return { ...unfoundFields, status: 'unknown' }
      const state = outbox.getUnpooledState(id, trackedTransfer)
      if (state.status !== 'confirmed')
        return { ...unfoundFields, ...state, transfer: toTransferView(trackedTransfer.tx), final: false }
      return state.block === undefined
        ? { ...unfoundFields, status: 'unknown' }
        : { ...unfoundFields, ...describeConfirmation(chain, trackedTransfer.tx, state.block) }
    },

    block_get(params): LedgerBlockResult {
      const block = findBlock(chain, params)
      const { hash, parent } = getBlockLink(block)!
      const header = decodeHeader(block)
      return {
        hash: toHex(hash),
        parent: toHex(parent),
        height: header?.height ?? 0,
        best: chain.heightOf(hash) !== undefined,
        ...(header && {
          slot: header.slot,
          // A side block may have a slot beyond the range of `Date`.
          time: new Date(schedule.getStartTime(header.slot)).toJSON() ?? undefined,
          authority: formatAddress(schedule.getAuthority(header.slot))
        }),
        txs: splitTransfers(block).map(tx => toHex(getTransferId(tx))),
        block: toHex(block)
      }
    }
  }
}

function describeConfirmation(
  chain: StoreChain,
  tx: Uint8Array,
  { height, hash }: BlockReference
): Omit<TransferStatusResult & { status: 'confirmed' }, 'id'> {
  const head = chain.status()
  const depth = { confirmations: head.height - height + 1, final: height <= head.finalized }
  return { status: 'confirmed', transfer: toTransferView(tx), height, block: hash, ...depth }
}

function findBlock(chain: StoreChain, { height, hash }: Record<string, unknown>): Uint8Array {
  if ((height === undefined) === (hash === undefined))
    throw createParamsError('exactly one of "height" and "hash" is required')
  const requestedHash = hash === undefined ? chain.hashAt(parseHeightParam(height)) : parseHashParam(hash, 'hash')
  const block = requestedHash && chain.get(requestedHash)
  if (block !== undefined) return block
  const { height: headHeight, lowest } = chain.status()
  const blockHeight = hash === undefined ? parseHeightParam(height) : chain.heightOf(requestedHash!)
  if (blockHeight !== undefined && blockHeight < lowest) {
    const message = `the block at height ${blockHeight} is pruned: the lowest height that this node has is ${lowest}`
    throw Object.assign(new ChainmeshError('PRUNED', message), { lowest })
  }
  if (requestedHash === undefined)
    throw new ChainmeshError('NOT_FOUND', `there is no block at height ${String(height)}: the head is at ${headHeight}`)
  const range = lowest > 0 ? `; searched back to height ${lowest}, below which blocks are pruned` : ''
  const error = new ChainmeshError('NOT_FOUND', `this node has no block ${toHex(requestedHash)}${range}`)
  throw Object.assign(error, lowest > 0 && { lowest })
}

function toAccountView({ balance, nonce }: Account): AccountView {
  return { balance: String(balance), nonce: String(nonce) }
}

function toTransferView(tx: Uint8Array): TransferView {
  const { from, to, amount, fee, nonce } = decodeTransfer(tx)!
  return {
    from: formatAddress(from),
    to: formatAddress(to),
    amount: String(amount),
    fee: String(fee),
    nonce: String(nonce)
  }
}

function parseAddressParam(value: unknown): Uint8Array {
  try {
    return parseAddress(parseStringParam(value, 'address'))
  } catch (cause) {
    throw createParamsError((cause as ChainmeshError).message)
  }
}

function parseHashParam(value: unknown, name: string): Uint8Array {
  return parseHex(parseStringParam(value, name), `"${name}"`, HASH_BYTES)
}

function parseHeightParam(value: unknown): number {
  if (typeof value === 'number' && Number.isSafeInteger(value) && value >= 0) return value
  throw createParamsError('"height" must be a whole number, 0 or more')
}

function parseStringParam(value: unknown, name: string): string {
  if (typeof value === 'string') return value
  throw createParamsError(`"${name}" must be a string`)
}

function createParamsError(message: string): ChainmeshError {
  return new ChainmeshError('BAD_PARAMS', message)
}
