import { existsSync } from 'node:fs'
import { ChainmeshError, toHex } from '@chainmesh/core'
import { createGenesis, formatAddress, genesisHash, parseAddress } from '@chainmesh/ledger'
import { Accounts } from '../accounts.js'
import { ensureAuthorityKey } from '../authority-key.js'
import { DataDirectory } from '../data-directory.js'
import { INITIAL_BALANCE, MAIN_ACCOUNT, NODE_DIRECTORY } from '../defaults.js'
import { writeGenesis } from '../genesis-file.js'
import { printHint, printFields, quoteShellArgument } from '../output.js'
import { readNewPassphrase } from '../passphrase.js'
import { splitList } from '../peer-lists.js'
import { createShutdownSignal } from '../shutdown.js'
import type { OutputOptions } from '../output.js'
import type { PassphraseOptions } from '../passphrase.js'

export interface InitOptions extends OutputOptions, PassphraseOptions {
  dataDir: string
  authority?: string[]
}

/** Reuses existing keys. The genesis is written last, so that it never refers to a key that was not stored. */
export async function runInit(options: InitOptions): Promise<void> {
  const directory = new DataDirectory(options.dataDir, 'node')
  const accounts = new Accounts(directory)
  requireNoNetwork(directory)
  // Validated before the passphrase prompt.
  const additionalAuthorities = (splitList(options.authority) ?? []).map(text => formatAddress(parseAddress(text)))
  const passphrase = accounts.has(MAIN_ACCOUNT) ? undefined : await readNewPassphrase(options)

  // The remaining steps are short. Installing the signal handlers lets them complete after SIGINT or SIGTERM.
  createShutdownSignal()
  await directory.withLock(async commit => {
    requireNoNetwork(directory)
    using authority = await ensureAuthorityKey(directory)
    const authorities = [...new Set([authority.address, ...additionalAuthorities])]
    const { name, address } =
      passphrase === undefined ? await accounts.find(MAIN_ACCOUNT) : await accounts.create(MAIN_ACCOUNT, passphrase)
    const genesis = createGenesis({ authorities, accounts: [{ address, balance: INITIAL_BALANCE }] })
    await writeGenesis(directory.genesisFile, genesis)
    commit()
    printFields(options, {
      network: toHex(genesisHash(genesis)),
      genesis: directory.genesisFile,
      authority: authority.address,
      account: name,
      address,
      balance: String(INITIAL_BALANCE)
    })
  })
  const dataDirFlag = directory.path === NODE_DIRECTORY ? '' : ` --data-dir ${quoteShellArgument(options.dataDir)}`
  if (options.json !== true) printHint('', `Start the network with: chainmesh node${dataDirFlag} --propose`)
}

function requireNoNetwork({ path, genesisFile, chainDirectory }: DataDirectory): void {
  if (existsSync(genesisFile) || existsSync(chainDirectory)) {
    throw new ChainmeshError(
      'ALREADY_INITIALISED',
      `${path} already contains a genesis or a chain, and was not modified`
    )
  }
}
