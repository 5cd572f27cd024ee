import { Accounts, resolveAddress } from '../accounts.js'
import { DataDirectory } from '../data-directory.js'
import { printHint, printResult, printFields } from '../output.js'
import { readNewPassphrase } from '../passphrase.js'
import { createRpcClient } from '../rpc.js'
import type { PassphraseOptions } from '../passphrase.js'
import type { ClientOptions } from './queries.js'
import type { AccountResult } from '@chainmesh/ledger/client'

export async function runAccountNew(
  requestedName: string | undefined,
  options: ClientOptions & PassphraseOptions
): Promise<void> {
  const accounts = new Accounts(new DataDirectory(options.dataDir, 'node'))
  const name = accounts.chooseName(requestedName)
  printFields(options, { ...(await accounts.create(name, await readNewPassphrase(options))) })
}

export async function runAccountList(options: ClientOptions): Promise<void> {
  const directory = new DataDirectory(options.dataDir, 'node')
  const accounts = await new Accounts(directory).list()
  if (accounts.length === 0 && options.json !== true)
    printHint(`There are no accounts in ${directory.path}. Make one with: chainmesh account new`)
  else
    printResult(
      options,
      accounts,
      accounts.map(({ name, address }) => [name, address])
    )
}

export async function runAccountBalance(account: string, options: ClientOptions): Promise<void> {
  const address = await resolveAddress(account, options.dataDir)
  const result = await (await createRpcClient(options)).call<AccountResult>('account_get', { address })
  printResult(options, result, [
    ['address', result.address],
    ['confirmed', result.confirmed.balance],
    ['pending', result.pending.balance]
  ])
}
