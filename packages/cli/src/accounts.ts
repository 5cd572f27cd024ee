import { existsSync, readdirSync } from 'node:fs'
import { basename, join } from 'node:path'
import { ChainmeshError } from '@chainmesh/core/internal/errors'
import { formatAddress, generateKey, parseAddress, readAccountAddress, saveAccountKey } from '@chainmesh/ledger/client'
import { DataDirectory } from './data-directory.js'
import { MAIN_ACCOUNT } from './defaults.js'

/** A name that matches is a valid file name on every platform, and cannot be parsed as an address. */
const ACCOUNT_NAME_PATTERN = /^(?!cm1)[a-z0-9][a-z0-9_-]{0,39}$/

export interface NamedAccount {
  name: string
  address: string
}

/** The encrypted keys in a data directory, one file each, by name. */
export class Accounts {
  readonly #directory: DataDirectory

  constructor(directory: DataDirectory) {
    this.#directory = directory
  }

  getKeyFile(name: string): string {
    return join(this.#directory.accountsDirectory, `${name}.json`)
  }

  has(name: string): boolean {
    return existsSync(this.getKeyFile(name))
  }

  async list(): Promise<NamedAccount[]> {
    const { accountsDirectory } = this.#directory
    const files = existsSync(accountsDirectory) ? readdirSync(accountsDirectory) : []
    const names = files
      .filter(file => file.endsWith('.json'))
      .map(file => basename(file, '.json'))
      .filter(name => ACCOUNT_NAME_PATTERN.test(name))
    return Promise.all(names.sort().map(async name => this.#readAccount(name)))
  }

  /** Finds a local account by name or by address. */
  async find(text: string): Promise<NamedAccount> {
    const name = parseAccountName(text)
    if (name !== undefined && this.has(name)) return this.#readAccount(name)
    const address = name === undefined ? normalizeAddress(text) : undefined
    const account = (await this.list()).find(candidate => candidate.address === address)
    if (account !== undefined) return account
    throw new ChainmeshError(
      'NO_ACCOUNT',
      `there is no account "${text}" in ${this.#directory.path}; see chainmesh account list`
    )
  }

  /** Validates `text` as the name of a new account. Without `text`, returns the first unused default name. */
  chooseName(text: string | undefined): string {
    if (text === undefined) {
      let name = MAIN_ACCOUNT
      for (let suffix = 2; this.has(name); suffix++) name = `account-${suffix}`
      return name
    }
    const name = parseAccountName(text)
    if (name === undefined) {
      throw new ChainmeshError(
        'BAD_NAME',
        `invalid account name "${text}": use up to 40 of a-z, 0-9, - and _, and do not start with cm1`
      )
    }
    if (this.has(name))
      throw new ChainmeshError('KEY_EXISTS', `there is already an account "${name}" in ${this.#directory.path}`)
    return name
  }

  async create(name: string, passphrase: string): Promise<NamedAccount> {
    using key = generateKey()
    await this.#directory.create()
    await saveAccountKey(this.getKeyFile(name), key, passphrase)
    return { name, address: key.address }
  }

  async #readAccount(name: string): Promise<NamedAccount> {
    return { name, address: await readAccountAddress(this.getKeyFile(name)) }
  }
}

/** Resolves an address or the name of a local account to an address. Only a name requires `dataDir`. */
export async function resolveAddress(text: string, dataDir: string): Promise<string> {
  if (parseAccountName(text) === undefined) return normalizeAddress(text)
  return (await new Accounts(new DataDirectory(dataDir, 'node')).find(text)).address
}

function parseAccountName(text: string): string | undefined {
  const name = text.trim().toLowerCase()
  return ACCOUNT_NAME_PATTERN.test(name) ? name : undefined
}

/** Returns the canonical form of the address. */
function normalizeAddress(text: string): string {
  return formatAddress(parseAddress(text))
}
