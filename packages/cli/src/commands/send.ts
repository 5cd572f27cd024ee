import { ChainmeshError } from '@chainmesh/core'
import {
  LedgerClient,
  loadAccountKey,
  parseAddress,
  parseAmount,
  UncertainPaymentError
} from '@chainmesh/ledger/client'
import { Accounts, resolveAddress } from '../accounts.js'
import { DataDirectory } from '../data-directory.js'
import { findExpectedNetwork, requireNetwork } from '../network.js'
import { flushOutput, printHint } from '../output.js'
import { readPassphrase } from '../passphrase.js'
import { createRpcClient } from '../rpc.js'
import { createShutdownSignal } from '../shutdown.js'
import { printTransfer } from './queries.js'
import type { NetworkOptions } from '../network.js'
import type { WaitFlag } from '../option-parsers.js'
import type { PassphraseOptions } from '../passphrase.js'
import type { ClientOptions } from './queries.js'

/** A fee is rejected as a probable typo if it exceeds both this multiple of the amount and `HIGH_FEE_FLOOR`. */
const MAX_FEE_TO_AMOUNT = 10n
const HIGH_FEE_FLOOR = 50n
/** A cancellation has no amount, and must pay a higher fee than the transfer that it replaces. */
const HIGH_REPLACEMENT_FEE_FLOOR = 1000n

export interface SendOptions extends ClientOptions, PassphraseOptions, NetworkOptions {
  from: string
  fee: string
  nonce?: string
  allowHighFee?: boolean
  wait?: WaitFlag | false
}

export async function runSend(recipient: string, amountText: string, options: SendOptions): Promise<void> {
  const amount = parseAmount(amountText)
  const fee = parseAmount(options.fee, 'the fee')
  const nonce = options.nonce === undefined ? undefined : parseAmount(options.nonce, 'the nonce')
  if (options.allowHighFee !== true) requirePlausibleFee(fee, amount, nonce !== undefined)
  const to = parseAddress(await resolveAddress(recipient, options.dataDir))
  const directory = new DataDirectory(options.dataDir, 'node')
  const accounts = new Accounts(directory)
  const sender = await accounts.find(options.from)
  const expectedNetwork = await findExpectedNetwork(options, directory.genesisFile)
  const client = new LedgerClient(await createRpcClient({ ...options, network: undefined }))
  // The passphrase prompt has no time limit, so `send` checks again that the node is current and on this network.
  requireNetwork(expectedNetwork, (await client.getCurrentStatus()).network, options.rpc)
  using key = await loadAccountKey(accounts.getKeyFile(sender.name), await readPassphrase(options, sender.name))
  const signal = createShutdownSignal()
  const payment = { to, amount, fee, nonce, accountName: sender.name, signal }
  const { id, replaced } = await client.send(key, payment).catch((error: unknown) => {
    if (error instanceof UncertainPaymentError) throw describeUncertainPayment(error)
    throw signal.aborted ? new ChainmeshError('INTERRUPTED', 'interrupted before the transfer was sent') : error
  })
  const until = options.wait || 'acknowledged'
  if (until !== 'acknowledged' && process.stderr.isTTY) printHint(`Sent ${id}; waiting until it is ${until}`)
  try {
    printTransfer(options, { ...(await client.waitForTransfer(id, { until, signal })), replaced })
    await flushOutput()
  } catch (error) {
    throw describeUncertainPayment(new UncertainPaymentError(id, error, signal))
  }
}

function requirePlausibleFee(fee: bigint, amount: bigint, isReplacement: boolean): void {
  if (fee <= MAX_FEE_TO_AMOUNT * amount || fee <= (isReplacement ? HIGH_REPLACEMENT_FEE_FLOOR : HIGH_FEE_FLOOR)) return
  const reason = `the fee ${fee} is more than ${MAX_FEE_TO_AMOUNT} times the amount ${amount}`
  throw new ChainmeshError('FEE_TOO_HIGH', `${reason}, so nothing was sent: to pay it anyway, add --allow-high-fee`)
}

/** A second `send` would sign the next nonce and pay twice. */
function describeUncertainPayment({ id, cause }: UncertainPaymentError): ChainmeshError {
  const hint = `the transfer may still be paid, so before sending it again run: chainmesh tx ${id}`
  return new ChainmeshError(cause.code, `${cause.message}; ${hint}`)
}
