import { ChainmeshError, printable, sleep, systemClock } from '@chainmesh/core'
import type { TransferStatusResult } from '../rpc-results.js'
import type { RpcClient } from '@chainmesh/node/rpc-client'

/** A fraction of the usual time between blocks. */
const POLL_INTERVAL_MS = 100

const WAIT_LEVELS = ['acknowledged', 'confirmed', 'final'] as const

export type WaitLevel = (typeof WAIT_LEVELS)[number]

export type WaitResult<Level extends WaitLevel> = Level extends 'acknowledged'
  ? TransferStatusResult
  : TransferStatusResult & { status: 'confirmed' }

export interface WaitOptions<Level extends WaitLevel = WaitLevel> {
  /** A reorganisation can undo a transfer that is `confirmed`, and none that is `final`. @default 'confirmed' */
  until?: Level | undefined
  signal?: AbortSignal | undefined
}

/** A misspelt `final` must not pass for `confirmed`. */
export function requireWaitLevel(until: WaitOptions['until'] = 'confirmed'): void {
  if (!WAIT_LEVELS.includes(until))
    throw new ChainmeshError(
      'BAD_OPTION',
      `until must be one of ${WAIT_LEVELS.join(', ')}, not "${printable(String(until))}"`
    )
}

export async function waitForTransfer(
  rpc: RpcClient,
  id: string,
  { until = 'confirmed', signal }: WaitOptions
): Promise<TransferStatusResult> {
  requireWaitLevel(until)
  for (;;) {
    const result = await rpc.call<TransferStatusResult>('tx_status', { id }, { signal })
    const failure = findFailure(result)
    if (failure !== undefined) throw failure
    if (until === 'acknowledged' || (until === 'final' ? result.final === true : result.status === 'confirmed'))
      return result
    await sleep(systemClock, POLL_INTERVAL_MS, signal)
  }
}

function findFailure(result: TransferStatusResult): ChainmeshError | undefined {
  const { id, queue } = result
  const reason = queue?.error === undefined ? '' : `: ${queue.error.reason}`
  switch (result.status) {
    case 'queued':
    case 'pending':
    case 'confirmed':
      return undefined
    case 'replaced':
      return new ChainmeshError(
        'REPLACED',
        `the transfer ${id} was replaced by ${result.replacedBy ?? 'another'} with the same nonce`
      )
    case 'failed':
      return new ChainmeshError('FAILED', `the transfer ${id} failed${reason}`)
    case 'needsAttention':
      return new ChainmeshError('NEEDS_ATTENTION', `the node has stopped sending the transfer ${id}${reason}`)
    case 'unknown':
      return new ChainmeshError('DROPPED', `the node does not know of the transfer ${id}, or no longer knows of it`)
  }
}
