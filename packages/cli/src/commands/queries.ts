/** The read-only client commands. They load no cryptography, and with `--json` print the RPC result unchanged. */
import { ChainmeshError } from '@chainmesh/core/internal/errors'
import { callLocalNode } from '../cookie-client.js'
import { formatTimestamp, printResult } from '../output.js'
import { createRpcClient } from '../rpc.js'
import { formatSnapshotBytes } from '../sync-progress.js'
import type { OutputOptions, TableCell } from '../output.js'
import type { RpcOptions } from '../rpc.js'
import type { LedgerBlockResult, LedgerStatusFields, TransferStatusResult } from '@chainmesh/ledger/client'
import type { BootstrapNodeStatus, NodeStatus } from '@chainmesh/node/rpc-client'

/** About one screen of output. `--json` is not truncated. */
export const MAX_LISTED_ROWS = 20

export interface ClientOptions extends OutputOptions, RpcOptions {
  dataDir: string
}

export async function runStatus(options: ClientOptions): Promise<void> {
  const result = await callLocalNode<(NodeStatus & LedgerStatusFields) | BootstrapNodeStatus>(options, 'node_status')
  const addressRows = result.addresses.map(address => ['address', address])
  if (!('network' in result))
    return printResult(options, result, [['role', result.role], ['peers', result.peers], ...addressRows])
  printResult(options, result, [
    ...getStateRows(result),
    ...getSnapshotRows(result),
    ['network', result.network],
    ['height', result.height],
    ...(Number(result.lowest) > 0 ? [['lowest', `${result.lowest}; this node has no earlier block`]] : []),
    ['head', result.head],
    ['stateHash', result.stateHash],
    ['syncing', result.syncing ? 'yes' : 'no'],
    ...(result.behind === undefined ? [] : [['behind', result.behind]]),
    ...(result.equivocations > 0 ? [['equivocations', result.equivocations]] : []),
    ['peers', result.peers],
    ['mempool', result.mempool],
    ['queue', describeCounts(result.queue)],
    ...addressRows
  ])
}

/** A node of release 0.1.0 reports no state. */
function getStateRows(status: NodeStatus): TableCell[][] {
  const { state, stateReason, stateSince, blocksBehind, clockOffsetMs, warnings } = status
  if (state === undefined) return []
  return [
    ['state', state],
    ['stateReason', stateReason],
    ['stateSince', formatTimestamp(stateSince)],
    ...warnings.map(({ code, message }) => ['warning', `${code}: ${message}`]),
    ['blocksBehind', blocksBehind],
    ['clockOffsetMs', clockOffsetMs]
  ]
}

function getSnapshotRows({ snapshot }: NodeStatus): TableCell[][] {
  if (!snapshot) return []
  return [
    ['snapshot', snapshot.totalBytes > 0 ? `${snapshot.phase}, ${formatSnapshotBytes(snapshot)}` : snapshot.phase],
    ['snapshotId', snapshot.id],
    ['snapshotReason', snapshot.reason]
  ]
}

function describeCounts(counts: LedgerStatusFields['queue']): string | undefined {
  return (
    counts &&
    (Object.entries(counts)
      .filter(([, count]) => count > 0)
      .map(([name, count]) => `${count} ${name}`)
      .join(', ') ||
      'empty')
  )
}

export async function runTx(id: string, options: ClientOptions): Promise<void> {
  const result = await (await createRpcClient(options)).call<TransferStatusResult>('tx_status', { id })
  printTransfer(options, result)
}

/** `replaced` is the id of the transfer with the same nonce that this one replaced. */
export function printTransfer(
  options: OutputOptions,
  result: TransferStatusResult & { replaced?: string | undefined }
): void {
  printResult(
    options,
    result,
    [
      ['id', result.id],
      ['status', result.status],
      [
        'reason',
        result.status === 'confirmed' || result.status === 'pending' ? undefined : result.queue?.error?.reason
      ],
      ['searched', 'lowest' in result ? `from height ${result.lowest}; this node has no earlier block` : undefined],
      ['replaced', result.replaced],
      ['replacedBy', 'replacedBy' in result ? result.replacedBy : undefined],
      ...('transfer' in result ? Object.entries(result.transfer) : []),
      ...(result.status === 'confirmed'
        ? [
            ['height', result.height],
            ['block', result.block],
            ['confirmations', result.confirmations]
          ]
        : []),
      ['final', result.status === 'confirmed' ? (result.final === true ? 'yes' : 'no') : undefined]
    ].filter(([name, value]) => value !== undefined || name === 'reason')
  )
}

export async function runBlock(blockSelector: string | undefined, options: ClientOptions): Promise<void> {
  const rpc = await createRpcClient(options)
  const result = await rpc.call<LedgerBlockResult>(
    'block_get',
    parseBlockSelector(blockSelector ?? (await rpc.call<NodeStatus>('node_status')).head)
  )
  // A node of another chain returns only the generic block fields.
  if (!Array.isArray(result.txs))
    return printResult(options, result, [
      ['height', result.height],
      ['hash', result.hash],
      ['parent', result.parent]
    ])
  const omittedCount = result.txs.length - MAX_LISTED_ROWS
  printResult(options, result, [
    ['height', result.best ? result.height : `${result.height}, on a side branch`],
    ['hash', result.hash],
    ['parent', result.parent],
    ['time', result.time],
    ['authority', result.authority],
    ['txs', result.txs.length],
    ...result.txs.slice(0, MAX_LISTED_ROWS).map(id => ['', id]),
    ...(omittedCount > 0 ? [['', `and ${omittedCount} more, which --json lists`]] : [])
  ])
}

function parseBlockSelector(text: string): { height: number } | { hash: string } {
  if (/^\d{1,15}$/.test(text.trim())) return { height: Number(text) }
  if (text.length >= 64) return { hash: text }
  throw new ChainmeshError('BAD_BLOCK', `"${text}" is neither a height in plain digits nor a hash of 64 hex digits`)
}
